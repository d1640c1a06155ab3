"""One link of one call, while a worker holds it."""

import asyncio
import contextlib
import dataclasses
import math
import time
from collections.abc import Awaitable, Callable
from enum import Enum
from typing import Any

import msgspec
from msgspec.structs import replace

from toolbus.broker.notices import Held, Notices
from toolbus.broker.signals import CallerAnswered, CallerBack, CallerLeft, Follow, StepNews
from toolbus.concurrency.background import Background
from toolbus.concurrency.timers import Timeout
from toolbus.model.envelopes import Call
from toolbus.model.errors import Kind
from toolbus.model.half_done import half_done, steps_done
from toolbus.model.outcomes import Attempt, Ending, Failure, InstanceMark
from toolbus.stores.controls import Controls
from toolbus.stores.lease import Lease
from toolbus.stores.ledger import Ledger
from toolbus.stores.queues.pulling import Delivery
from toolbus_workers.model.definition_check import DefinitionCheck
from toolbus_workers.model.tool import Run, Tool, ToolAnswer, blocks_of
from toolbus_workers.runtime.caller import CallerLine
from toolbus_workers.runtime.effects import Effect, Effects

_LONGEST_HAND_BACK = 2.0


class Pass(Enum):
    """Verdicts that say nothing about the call."""

    MISSED_TURN = "the turn went by before the tool could start"
    OVERRULED = "an operator paused the tool or changed its limits while the call waited"
    NOT_NEEDED = "this copy of the call can do nothing, and its bridge or another worker goes on"


Verdict = ToolAnswer | Failure | Ending | Pass
"""An Ending is one that the ledger already holds."""
Next = Callable[["Job"], Awaitable[Verdict]]
FromCaller = CallerLeft | CallerBack | Follow | CallerAnswered | StepNews


class Decided(BaseException):
    """Ends an attempt with a failure that is settled. A tool's `except Exception` lets it pass."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Attempts(list[Attempt]):
    """This worker's attempts at the link, and what they came to."""

    running: Attempt | None = None
    unstarted: Attempt | None = None
    """The one that waits for its server, or that ended while it did."""
    last_failure: Failure | None = None
    instance: InstanceMark | None = None
    answered_for_another_schema = False
    may_be_cached = True

    @property
    def may_have_changed(self) -> bool:
        """Whether the last one has ended, and not with a failure that changed nothing."""
        if self.running or not self or self.unstarted is self[-1]:
            return False
        return self[-1].kind is None or not (self.last_failure and self.last_failure.safe)


class Waiting:
    """What keeps a job from its next attempt."""

    is_for_turn = False
    seconds_for_turn = 0.0
    turn_by = math.inf
    """A later turn would leave the attempt too little time."""
    turn_at = 0.0
    turn_expires = math.inf
    retries_at = 0.0


class Job:
    run: Run
    """This and `meta` are set by the step `arguments`."""
    meta: dict[str, Any]
    task: asyncio.Task[None]
    """The one in which it is served."""

    def __init__(
        self,
        tool: Tool,
        definitions: DefinitionCheck,
        call: Call,
        delivery: Delivery,
        controls: Controls,
        notices: Notices,
        ledger: Ledger,
        worker: str,
    ) -> None:
        self.tool = tool
        self.definitions = definitions
        self.call = call
        self.link = link = call.link
        if link.policy.idempotent and not definitions.own.policy.idempotent:
            # While workers disagree with the catalog, the careful one is right.
            self.link = replace(link, policy=replace(link.policy, idempotent=False))
        if link.policy.resumable and not definitions.own.policy.resumable:
            self.link = replace(link, policy=replace(link.policy, resumable=False))
        self.policy = controls.policy(self.link)
        idempotent = self.policy.idempotent
        # Stopping a link that must not repeat would gain the later links nothing.
        self.stop_at = call.end_by if idempotent else call.deadline
        self.deliveries = [delivery]
        self.is_repeat = delivery.is_repeat or call.is_copy
        claims = call.generation or self.is_repeat or not idempotent
        self.lease = (
            Lease(ledger, call, worker, idempotent, self.policy.resumable) if claims else None
        )
        self.claim = self.lease.token if self.lease else ""
        """Shows a bridge that the link is still this worker's."""
        self.effects = Effects()
        self.step_inboxes: dict[str, asyncio.Queue[StepNews | None]] = {}
        """One for each inner call under way."""
        self.awaited: dict[str, tuple[str, float]] = {}
        """For each of those, its tool and when it began."""
        self.passed: list[Failure] = []
        """The failures of steps that the tool has gone on past, which every run gets."""
        self.is_handed_back = False
        self.caller = CallerLine(call, notices)
        self.attempts = Attempts()
        self.waiting = Waiting()
        self.scope: Timeout | None = None
        self.timeout: Timeout | None = None
        """That of its latest attempt."""
        self.cancelled = False
        self._renewal: asyncio.Task[None] | None = None

    @property
    def history(self) -> list[Attempt]:
        """This link's attempts, with those of workers that were lost."""
        return [*self.lease.lost, *self.attempts] if self.lease else self.attempts

    @property
    def may_be_spare(self) -> bool:
        """Whether it is a copy that has begun nothing, whose original another worker may have."""
        return self.call.is_copy and not self.attempts and not (self.lease and self.lease.since)

    def cache_mark(self, answer: ToolAnswer) -> str:
        """Empty unless the answer may be cached."""
        caching = self.definitions.own.caching
        is_result = not (answer.is_error or answer.is_rpc_error)
        return caching.mark if caching and is_result and self.attempts.may_be_cached else ""

    @property
    def is_awaited(self) -> bool:
        """Whether further attempts are worth making. A write that has started is finished."""
        return not self.caller.is_gone or self._is_half_done

    @property
    def _is_half_done(self) -> bool:
        if not (self.policy.resumable and self.policy.finishes_on_cancel and self.lease):
            return False
        # A bridge says that the caller has left only once it has seen a claim. If we have none
        # yet, that was an earlier owner's.
        is_anothers = self.lease.since is None or self.lease.is_awaiting_owner
        return bool(self.effects or self.has_unseen_run or is_anothers)

    @property
    def has_unseen_run(self) -> bool:
        """Whether steps may have run of which `effects` knows nothing."""
        had_owner = self.lease and (self.lease.lost or self.lease.follows_another)
        was_elsewhere = self.policy.resumable and (had_owner or self.effects.is_partial)
        return bool(was_elsewhere or self.call.lineage.is_resumed)

    def with_its_steps(self, failure: Failure) -> Failure:
        """The link's last failure, as its caller must hear it after what its inner calls did."""
        return half_done(failure, *self._steps) if self.has_effects else failure

    def errs_after_effects(self, answer: ToolAnswer) -> bool:
        return answer.is_error and not answer.passed_on and self.has_effects

    def with_a_warning(self, error: ToolAnswer) -> ToolAnswer:
        """The tool may have undone its steps, so its error stands. Hooks get to see the names."""
        result = msgspec.json.decode(error.json)
        said = f"[toolbus] Before this error, {steps_done(*self._steps)}; a new call would do those"
        warning = {"type": "text", "text": f"{said} steps again."}
        result["content"] = [*blocks_of(result), warning]
        return dataclasses.replace(error, json=msgspec.json.encode(result))

    @property
    def has_effects(self) -> bool:
        """Whether its inner calls may have changed something."""
        return not self.policy.idempotent and bool(self.effects or self.has_unseen_run)

    @property
    def _steps(self) -> tuple[list[str], list[str], bool]:
        """Those that ran, those that may have, and whether that is all."""
        named = self.effects.named
        return named(Effect.RAN), named(Effect.MAY_HAVE_RUN), not self.has_unseen_run

    def failure(self, kind: Kind, reason: str, retry_after: float | None = None) -> Failure:
        """It is safe to repeat, unless a write has answered or may have taken effect."""
        safe = self.policy.may_run_again or not self.attempts.may_have_changed
        return Failure(self.link.tool, kind, reason, safe, retry_after)

    def cannot_start(self, reason: str, retry_after: float | None = None) -> Failure:
        """If an earlier attempt has failed, that says more than why there is no next one."""
        return self.attempts.last_failure or self.failure(Kind.UNAVAILABLE, reason, retry_after)

    def interrupted(self, kind: Kind, reason: str) -> Failure:
        """A failure in mid-attempt: `kind` if a repeat is safe, else an unknown outcome."""
        if self.attempts.running and kind is Kind.TIMEOUT:
            self.attempts.running.timed_out = True
        if self.policy.may_run_again:
            return self.failure(kind, reason)
        return Failure(self.link.tool, Kind.OUTCOME_UNKNOWN, reason, safe=False)

    def cut_off(self, reason: str) -> Failure:
        """A failure in mid-attempt that a retry would only repeat."""
        return self.interrupted(Kind.FAILED, reason)

    async def hand_back(self) -> None:
        """Leave a resumable call to another worker, which joins the steps that are under way."""
        assert self.lease
        with contextlib.suppress(TimeoutError):  # The next worker then waits out the claim.
            async with asyncio.timeout(_LONGEST_HAND_BACK):
                await self.lease.hand_back()
        for delivery in self.deliveries:
            delivery.hand_back()

    def cancel(self) -> None:
        self.cancelled = True
        if self.scope:
            self.scope.restart(0)

    def hear(self, signal: FromCaller) -> None:
        match signal:
            case CallerLeft():
                self.caller.repeat_due, self.caller.has_ever_left = signal.until, True
                # A running attempt goes on if its tool is one that finishes. All else stops.
                if not (
                    self.is_awaited or (self.attempts.running and self.policy.finishes_on_cancel)
                ):
                    self.cancel()
            case CallerBack() if not self.cancelled:
                self.caller.repeat_due = None
            case Follow():
                self.follow(signal.bridge)
            case CallerAnswered():
                self.caller.take_reply(signal)
            case StepNews() if inbox := self.step_inboxes.get(signal.ask):
                inbox.put_nowait(signal)

    def follow(self, bridge: str) -> None:
        if bridge not in self.caller.bridges:
            self.caller.bridges.add(bridge)
            self._say_where_it_stands()

    def _say_where_it_stands(self) -> None:
        # While we only wait on another's claim, the bridges should watch that claim too.
        if not (self.lease and self.lease.is_awaiting_owner):
            self.caller.tell(Held(self.call.hop.link))
        for question in self.caller.questions.values():
            self.caller.tell(question.notice)

    def keep_alive(self, background: Background) -> None:
        """Tell the broker, the bridge and the ledger that this worker still has the call."""
        for delivery in self.deliveries:
            delivery.keep()
        self._say_where_it_stands()
        self.caller.end_hopeless_questions()
        if self.lease and self.lease.since and (not self._renewal or self._renewal.done()):
            self._renewal = background.spawn(self._renew(self.lease))

    async def _renew(self, lease: Lease) -> None:
        if await lease.renew():
            self.cancel()

    @property
    def is_nearly_overdue(self) -> bool:
        """Whether its bridge might withdraw the call before the next keep-alive."""
        return self.call.start_by(self.call.hop.entered) - time.time() < 2.5
