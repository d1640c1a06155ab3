"""The inner calls of one attempt. Each goes to a bridge, and to another if that falls silent."""

import asyncio
import contextlib
import functools
import itertools
import secrets
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from toolbus.broker.connection import Connection
from toolbus.broker.notices import Progress
from toolbus.broker.signals import StepEnding, StepNews
from toolbus.broker.step_line import (
    ASK_EVERY,
    EVERY_BRIDGE,
    INLINE,
    SILENT_AFTER,
    Ask,
    Outer,
    Passed,
    Seek,
    StepLine,
    Stop,
)
from toolbus.concurrency.background import Background
from toolbus.model.bounds import MAX_PAYLOAD
from toolbus.model.errors import BrokerError, CallError, Kind
from toolbus.model.fingerprints import fingerprint_of_json
from toolbus.model.lineage import MAX_AT_ONCE, MAX_STEPS
from toolbus.model.outcomes import Failure
from toolbus.model.payload import Payload
from toolbus.stores.payloads import PayloadGoneError, Payloads
from toolbus.telemetry import tracing
from toolbus_workers.model.call_errors import error_for, error_in, failure_in
from toolbus_workers.runtime.effects import Effect, Step
from toolbus_workers.runtime.job import Job

_NO_BRIDGE = (
    "no bridge took the call. That needs one of a release that has ctx.call, and either the "
    "bridge that {} came through, or one whose file has the same rules for its caller"
)
_Inbox = asyncio.Queue[StepNews | None]


@dataclass
class Wiring:
    """What all inner calls of a worker use."""

    connection: Connection
    line: StepLine
    payloads: Payloads
    background: Background


class AttemptCalls:
    def __init__(
        self, wiring: Wiring, job: Job, paused: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """In a block of `paused`, the attempt's timeout does not run."""
        self._wiring, self._job, self._paused = wiring, job, paused
        self._lock = threading.Lock()
        self._counts = Counter[str]()
        self._arguments: dict[Step, str] = {}
        self._places = asyncio.Semaphore(MAX_AT_ONCE)
        self._bridge = ""
        self._heard: dict[Step, Passed] = {}
        """The open endings that the tool has been given, until a bridge has pinned them."""
        self._errors: list[tuple[Step, Failure]] = []
        """The tools' own errors that it has been given since it last made a call."""
        self._unfinished: dict[str, tuple[str, asyncio.Task[Any] | None]] = {}
        """For each call that has not ended, its tool and the task that awaits it, if any does."""
        self.is_over = False

    def begin(self, tool: str, json: bytes, name: str | None) -> Callable[[], Awaitable[bytes]]:
        """Number the step, in any thread. So its key does not depend on when it is awaited."""
        if len(json) > MAX_PAYLOAD:
            raise _not_called(tool, f"its arguments are over the limit of {MAX_PAYLOAD >> 20} MiB")
        digest = fingerprint_of_json(json) if name else ""
        with self._lock:
            self._counts[tool] += not name
            step = (tool, name or self._counts[tool])
            if step not in self._arguments and len(self._arguments) >= MAX_STEPS:
                raise _not_called(tool, f"a call makes at most {MAX_STEPS} inner calls")
            if self._arguments.setdefault(step, digest) != digest:
                raise _not_called(tool, f"the step {name!r} has had other arguments")
            self._unfinished[ask_id := secrets.token_hex(8)] = tool, None
        return functools.partial(self._awaited, step, json, ask_id)

    def left_behind(self) -> str | None:
        """Why the tool should not have returned yet, as a failure's reason."""
        with self._lock:
            unfinished = [*self._unfinished.values()]
        for tool, task in unfinished:
            if not task:
                return f"returned without awaiting its ctx.call of {tool}, which was not made"
            if not task.cancelling():
                return f"returned while its ctx.call of {tool} was under way, and must await it"
        return None

    def close(self) -> None:
        """The attempt has ended, though a thread or a task of its tool may live on."""
        self.is_over = True
        for inbox in self._job.step_inboxes.values():
            inbox.put_nowait(None)

    async def _awaited(self, step: Step, json: bytes, ask_id: str) -> bytes:
        self._unfinished[ask_id] = step[0], asyncio.current_task()
        try:
            return await self._call(step, json, ask_id)
        finally:
            with self._lock:
                del self._unfinished[ask_id]

    async def _call(self, step: Step, json: bytes, ask_id: str) -> bytes:
        tool, job = step[0], self._job
        self._refuse_if_over(tool)
        # To call a named step again is to try it again. And a call that waits for a place was made
        # before the tool could act on what it hears meanwhile.
        self._heard.pop(step, None)
        job.passed += [each for its, each in self._errors if its != step]
        self._errors.clear()
        passed = [*self._heard.values()] if job.definitions.is_write else []
        with self._paused():
            async with self._places:
                inbox = job.step_inboxes[ask_id] = _Inbox()
                job.awaited[ask_id] = tool, time.time()
                try:
                    ending = await self._ending(step, json, passed, ask_id, inbox)
                    if ending.has_pinned:
                        self._note_pinned(passed)
                    result = await self._result(tool, ending.answer) if ending.answer else b""
                except CallError as error:
                    has_run = job.effects.get(step) is Effect.RAN
                    self._hear(step, StepEnding(failure=failure_in(error), has_run=has_run))
                    raise
                finally:
                    del job.step_inboxes[ask_id], job.awaited[ask_id]
        self._hear(step, ending)
        if ending.failure:
            raise error_for(ending.failure, tool, ending.sentence, ending.has_run)
        if ending.is_error:
            answered = error_in(result, step, ending)
            self._errors.append((step, failure_in(answered)))
            raise answered
        return result

    def _hear(self, step: Step, ending: StepEnding) -> None:
        if ending.is_open:
            self._heard[step] = Passed(*step, ending)
        elif ending.failure:
            self._job.passed.append(ending.failure)

    def _note_pinned(self, passed: list[Passed]) -> None:
        for each in passed:
            if self._heard.get(step := (each.tool, each.step)) is each:
                del self._heard[step]
                self._job.passed += filter(None, [each.ending.failure])

    async def _ending(
        self, step: Step, json: bytes, passed: list[Passed], ask_id: str, inbox: _Inbox
    ) -> StepEnding:
        effects = self._job.effects
        before = effects.get(step)
        while True:
            self._refuse_if_over(step[0])
            if not (bridge := self._bridge or await self._seek(step[0], ask_id, inbox)):
                raise self._without_bridge(step)
            ask = await self._ask(step, json, passed, ask_id)
            effects.setdefault(step, Effect.MAY_HAVE_RUN)
            epoch = self._wiring.connection.epoch
            news = await self._follow(bridge, ask, step, before, inbox)
            if news and news.ending:
                if not news.only_reads:
                    effects.note(step, news.ending, before)
                return news.ending
            self._bridge, connection = "", self._wiring.connection
            if news or not connection.is_up or connection.epoch != epoch:
                # That bridge may have sent the call, which a refusal by the next would not undo.
                before = effects.get(step)
            else:
                # A bridge replies before it sends a call, and we would have heard that.
                effects.reset(step, before)

    async def _seek(self, tool: str, ask_id: str, inbox: _Inbox) -> str:
        """The outer call's own bridges are asked first, and alone."""
        job, connection = self._job, self._wiring.connection
        began, patience = time.time(), max(SILENT_AFTER, job.policy.max_wait)
        for bridges in itertools.chain([[*job.caller.bridges]], itertools.repeat([EVERY_BRIDGE])):
            for bridge in bridges:
                await self._wiring.line.send(bridge, Seek(self._outer(), ask_id))
            if news := await self._next(tool, inbox):
                self._bridge = news.bridge
                return news.bridge
            if connection.is_up and time.time() > max(began, connection.connected_at) + patience:
                break
        return ""

    async def _ask(self, step: Step, json: bytes, passed: list[Passed], ask_id: str) -> Ask:
        job, call = self._job, self._job.call
        try:
            arguments = await self._pack(json)
            pins = await self._pack(msgspec.json.encode(passed)) if passed else None
        except BrokerError as error:
            why = f"the broker did not take its arguments ({error})"
            raise _not_called(step[0], why, Kind.UNAVAILABLE) from None
        self._refuse_if_over(step[0])
        only_reads, trace = not job.definitions.is_write, tracing.carrier(call.trace)
        return Ask(self._outer(), ask_id, *step, arguments, job.claim, only_reads, trace, pins)

    async def _pack(self, json: bytes) -> Payload:
        job, payloads = self._job, self._wiring.payloads
        return await payloads.pack(
            json, job.link.tool, job.call.deadline, job.stop_at, inline=INLINE
        )

    async def _follow(
        self, bridge: str, ask: Ask, step: Step, before: Effect | None, inbox: _Inbox
    ) -> StepNews | None:
        """The news that has the ending, or else the last before the bridge fell silent."""
        line, heard, ask_at = self._wiring.line, time.monotonic(), 0.0
        last, effects = None, self._job.effects
        try:
            while (now := time.monotonic()) < heard + SILENT_AFTER:
                if now >= ask_at:
                    ask_at = now + ASK_EVERY
                    await line.send(bridge, ask)
                news = await self._next(ask.tool, inbox, ask_at - now)
                if news and news.only_reads:
                    effects.reset(step, None)
                elif news and news.bridge == bridge and news.is_held:
                    effects.reset(step, before)
                elif news and news.bridge == bridge:
                    effects.setdefault(step, Effect.MAY_HAVE_RUN)
                if news and news.ending:
                    return news
                if news and news.bridge == bridge:
                    if news.waits_for or (last and last.waits_for):
                        self._tell_of_wait(news.waits_for)
                    if news.holds > ask.holds:  # The bridge sends the call once it has this.
                        ask, ask_at = replace(ask, holds=news.holds), 0.0
                    heard, last = time.monotonic(), news
        except (asyncio.CancelledError, CallError):
            if not self._job.is_handed_back:
                self._wiring.background.spawn(line.send(bridge, Stop(ask.outer, ask.ask)))
            raise
        finally:
            if last and last.waits_for:
                self._tell_of_wait("")
        return last

    def _tell_of_wait(self, message: str) -> None:
        if self._job.call.wants_progress or self._job.call.parent:
            self._job.caller.tell(Progress(0.0, message=message or None, is_of_wait=True))

    async def _next(self, tool: str, inbox: _Inbox, seconds: float = ASK_EVERY) -> StepNews | None:
        news = None
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                news = await inbox.get()
        if self.is_over:
            said = f"{tool} was given up, since the attempt that called it has ended."
            raise CallError(said, tool, Kind.CANCELLED)
        return news

    async def _result(self, tool: str, answer: Payload) -> bytes:
        payloads = self._wiring.payloads
        try:
            json = await payloads.unpack(answer, self._job.stop_at)
        except (PayloadGoneError, BrokerError):
            said = f"{tool} ran, but its result could not be fetched."
            raise CallError(said, tool, Kind.FAILED) from None
        if not self._wiring.connection.group:  # A confined worker leaves it to the sweep.
            with contextlib.suppress(BrokerError):
                await payloads.remove(answer)
        return json

    def _outer(self) -> Outer:
        job = self._job
        return Outer(job.call.id, job.link.tool, job.link.group, job.deliveries[-1].sequence)

    def _refuse_if_over(self, tool: str) -> None:
        if self.is_over or self._job.is_handed_back:
            raise _not_called(tool, "the attempt that calls it has ended", Kind.CANCELLED)

    def _without_bridge(self, step: Step) -> CallError:
        tool, why = step[0], _NO_BRIDGE.format(self._job.link.tool)
        if step in self._job.effects:
            said = f"{tool} may have run, but then {why}."
        elif self._job.has_unseen_run:
            said = f"{tool} may have run earlier, but now {why}."
        else:
            return _not_called(tool, why, Kind.UNAVAILABLE)
        return error_for(Failure(tool, Kind.OUTCOME_UNKNOWN, said, safe=False), tool)


def _not_called(tool: str, why: str, kind: Kind = Kind.VALIDATION) -> CallError:
    return error_for(Failure(tool, kind, f"{tool} was not called: {why}."), tool)
