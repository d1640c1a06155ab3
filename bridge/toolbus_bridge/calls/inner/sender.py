"""Sends one inner call down the path, as the first caller, and says how it ended."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from mcp import MCPError
from msgspec.structs import replace

from toolbus.broker.signals import StepEnding
from toolbus.broker.step_line import INLINE, Ask, Passed
from toolbus.concurrency.room import SMALL, NoRoomError, Room
from toolbus.model.bounds import MAX_MESSAGE, estimate_parsed
from toolbus.model.envelopes import SELF_TEST, TOOLS_CALL, Call
from toolbus.model.errors import BrokerError, FullError, Kind
from toolbus.model.half_done import can_resume
from toolbus.model.lineage import MAX_NESTING, MAX_STEPS, Lineage
from toolbus.model.names import tool_scope
from toolbus.model.outcomes import Failure
from toolbus.model.payload import Payload
from toolbus.stores.payloads import PayloadGoneError, Payloads
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.calls.inner.outer_calls import Found
from toolbus_bridge.calls.inner.step_counts import StepCounts
from toolbus_bridge.calls.inner.step_keys import step_key
from toolbus_bridge.calls.inner.step_records import StepRecords
from toolbus_bridge.model import remedies, results
from toolbus_bridge.model.client import Channel, Client
from toolbus_bridge.model.parent import Parent
from toolbus_bridge.model.replies import Answer, Reply
from toolbus_bridge.model.request import KEY, WHOLE_RESULT, Request

_TIME_TO_ANSWER = 0.05
"""The outer tool hears of an inner call's timeout before its own deadline stops it."""
_LARGEST_PIN = 4 * INLINE
_TOO_MANY = f"a call makes at most {MAX_STEPS} inner calls"


def refused(ask: Ask, kind: Kind, reason: str) -> StepEnding:
    """For an inner call that never reaches the path."""
    return StepEnding(failure=Failure(ask.tool, kind, f"{ask.tool} was not called: {reason}."))


@dataclass
class Sender:
    _gate: Gate
    _payloads: Payloads
    _parsed: Room
    _call_tool: Callable[[Request], Awaitable[Reply]]
    _records: StepRecords
    _counts: StepCounts
    is_closing: bool = False
    """The bridge stops, so a request that ends leaves its call to another bridge."""

    async def send(self, ask: Ask, outer: Found, channel: Channel) -> StepEnding:
        """Raises BrokerError."""
        key = step_key(outer.call, ask.tool, ask.step)
        lineage = _lineage(outer.call, key, ask)
        is_on_a_path, has_pinned = not ask.only_reads, False
        try:
            if not (ending := await self._pin_passed(ask, outer.call, lineage)):
                has_pinned = True
                ending = (
                    await self._records.pinned(outer.call, ask.tool, key) if is_on_a_path else None
                )
            ending = ending or await self._sent(ask, outer, key, lineage, channel)
        except MCPError as error:
            ending = StepEnding(failure=Failure(ask.tool, Kind.NOT_FOUND, error.error.message))
        except (PayloadGoneError, msgspec.DecodeError, RecursionError):
            ending = refused(ask, Kind.FAILED, "its arguments could not be read")
        except NoRoomError:
            ending = refused(ask, Kind.UNAVAILABLE, "the bridge was busy with other large calls")
        except FullError:
            ending = refused(ask, Kind.UNAVAILABLE, "the broker's disk is full")
        except TimeoutError:
            ending = refused(ask, Kind.TIMEOUT, f"the call of {ask.outer.tool} has no time left")
        if is_on_a_path and ending.failure and not ending.is_pinned:
            ending = await self._records.checked(outer.call, ask.tool, key, ask.ask, ending)
        for payload in filter(None, (ask.arguments, ask.passed)):
            if _is_its_own(payload, ask):
                with contextlib.suppress(BrokerError):  # The sweep finds what this leaves.
                    await self._payloads.remove(payload)
        return replace(ending, has_pinned=has_pinned)

    async def _pin_passed(self, ask: Ask, outer: Call, lineage: Lineage) -> StepEnding | None:
        """Gives a refusal unless all that the tool has gone on past is now pinned."""
        json = await self._fetch(ask.passed, ask, outer) if ask.passed else b"[]"
        for each in msgspec.json.decode(json, type=list[Passed]):
            key, answer = step_key(outer, each.tool, each.step), each.ending.answer
            if not self._counts.admits(lineage, key):
                return refused(ask, Kind.VALIDATION, _TOO_MANY)
            if (answer and answer.key) or len(msgspec.json.encode(each)) > _LARGEST_PIN:
                return refused(ask, Kind.FAILED, f"what {each.tool} gave is too large to be kept")
            if not await self._records.pin(outer, each.tool, key, each.ending):
                why = f"this run of {outer.link.tool} has not had the outcome of {each.tool}"
                return refused(ask, Kind.FAILED, f"{why}, and so may be on another path")
        return None

    async def _sent(
        self, ask: Ask, outer: Found, key: str, lineage: Lineage, channel: Channel
    ) -> StepEnding:
        if lineage.depth > MAX_NESTING:
            return refused(ask, Kind.VALIDATION, f"inner calls nest at most {MAX_NESTING} deep")
        if not self._counts.admits(lineage, key):
            return refused(ask, Kind.VALIDATION, _TOO_MANY)
        answer = await self._answer(ask, outer, key, lineage, channel)
        # It may have joined a call just as an attempt that is over was stopping that.
        if answer.repeat and answer.outcome.was_cancelled:
            answer = await self._answer(ask, outer, key, lineage, channel)
        return replace(await self._ending(answer, outer.call), call_id=answer.call.id)

    async def _answer(
        self, ask: Ask, outer: Found, key: str, lineage: Lineage, channel: Channel
    ) -> Answer:
        call, is_check = outer.call, outer.call.caller == SELF_TEST
        given: dict[str, Any] = {"name": ask.tool, "arguments": await self._arguments(ask, call)}
        if (seconds := call.deadline - _TIME_TO_ANSWER - time.time()) <= 0:
            raise TimeoutError
        given["_meta"] = ask.trace | {
            KEY: key,
            WHOLE_RESULT: True,
            "toolbus/deadline-seconds": seconds,
        }
        client = Client(outer.who, is_disconnected=lambda: self.is_closing)
        request = Request(ask.ask, TOOLS_CALL, given, client, is_check, channel=channel)
        request.parent = Parent(call, ask.only_reads or is_check, self._gate.rules.reach)
        request.lineage, request.is_stranger = lineage, call.is_stranger
        reply = await self._call_tool(request)
        assert isinstance(reply, Answer)  # Its channel takes neither tasks nor questions.
        return reply

    async def _arguments(self, ask: Ask, outer: Call) -> dict[str, Any]:
        json = await self._fetch(ask.arguments, ask, outer)
        return msgspec.json.decode(json, type=dict[str, Any])

    async def _fetch(self, payload: Payload, ask: Ask, outer: Call) -> bytes:
        if not _is_its_own(payload, ask):
            raise PayloadGoneError
        seconds = min(outer.link.policy.max_wait, outer.deadline - time.time())
        if payload.size > SMALL:
            await self._parsed.take(outer.caller, ask.tool, payload.size, seconds)
        json = await self._payloads.unpack(payload, time.time() + seconds)
        if len(json) > SMALL:
            await self._parsed.take(outer.caller, ask.tool, estimate_parsed(json).size, seconds)
        return json

    async def _ending(self, answer: Answer, outer: Call) -> StepEnding:
        if (json := answer.json) is None:
            return _failed(answer)
        if error := results.rpc_error(answer):
            json = msgspec.json.encode({"content": [{"type": "text", "text": str(error)}]})
        call, until = answer.call, outer.deadline
        try:
            packed = await self._payloads.pack(json, outer.link.tool, until, until, inline=INLINE)
        except FullError:
            said = f"{call.tool} ran, but the broker's disk has no room for its result."
            return StepEnding(failure=Failure(call.tool, Kind.FAILED, said, call.is_safe_to_repeat))
        stored = answer.as_stored or answer
        is_a_hooks = stored.json is None or stored.outcome.never_ran
        ending = StepEnding(packed, answer.outcome.is_error, is_on_record=not is_a_hooks)
        if stored.outcome.is_error and not is_a_hooks:
            ending.had_effects = stored.outcome.had_effects
            ending.erred = (call.id, *stored.outcome.passed_on)
        return ending


def _failed(answer: Answer) -> StepEnding:
    """No link to sign in goes along, since that is for the caller alone."""
    call, outcome = answer.call, answer.outcome
    failure = replace(outcome.failure, reason=results.what_happened(outcome), evidence=None)
    failure.safe &= not answer.is_still_running
    if failure.lack and not failure.advice:
        failure.advice = remedies.advice(failure.lack)
    # A resumable call goes on by itself when its step comes again. Any other needs an operator.
    if not failure.safe and (failure.in_doubt or not can_resume(call, outcome)):
        failure.in_doubt = (call.id, *failure.in_doubt)
    return StepEnding(None, False, failure, results.sentence(outcome), bool(call.generation))


def _is_its_own(payload: Payload, ask: Ask) -> bool:
    """The worker must not have us read or remove what it could not read itself."""
    scope = f"{tool_scope(ask.outer.tool)}."
    return not payload.key or (payload.key.startswith(scope) and 0 < payload.size <= MAX_MESSAGE)


def _lineage(outer: Call, key: str, ask: Ask) -> Lineage:
    return replace(
        outer.lineage,
        first=key,
        is_resumed=False,
        ancestors=(*outer.lineage.ancestors, outer.link.tool),
        root=outer.lineage.root or outer.id,
        root_deadline=outer.lineage.root_deadline or outer.deadline,
        ask=ask.ask,
    )
