"""Tell a repeat from a new call, and put either on record for the repeats that may follow.

Nearly always the call is the first of its kind, and this is one write. Equal calls that arrive
together are placed in one write, so that a burst of them does not fight over their record.
"""

import asyncio
import contextlib
import math
import time
from collections import defaultdict
from enum import Enum

import msgspec
from msgspec.structs import replace

from toolbus.broker.connection import persist
from toolbus.concurrency.timers import Alarms, Timeout
from toolbus.model.bounds import too_deep
from toolbus.model.codec import to_json
from toolbus.model.envelopes import TOOLS_CALL, Call
from toolbus.model.errors import BrokerError, FullError, Kind
from toolbus.model.outcomes import Outcome
from toolbus.model.payload import Payload
from toolbus.model.policy import Policy
from toolbus.model.recent import Recent
from toolbus.stores.payloads import Payloads
from toolbus.stores.repeats import Awaited, RepeatRecords, WaiterQuery, WaiterStatus
from toolbus_bridge.calls.repeats.waiters import Waiters
from toolbus_bridge.calls.tracking.followers import Followers
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.remedies import lack_of
from toolbus_bridge.model.request import Request
from toolbus_bridge.model.waiter import SOONEST_TIMEOUT, Waiter, WaiterState

MAX_RECORD = 128 * 1024
"""In bytes, which is some hundreds of calls. Further equal calls run, but are not recognised."""
_REMEMBERED = 64
_PATIENCE = 10.0
"""Enough to wait out a doubt and a silent bridge, whatever the tool's `max_wait`."""


def window_for(request: Request, policy: Policy, has_effects: bool) -> float:
    """For how long a repeat of this request, which has no key, is recognised. Reads need none."""
    is_needed = has_effects or request.patience < math.inf
    is_callers = request.method == TOOLS_CALL and not request.is_check
    return policy.repeat_window if is_needed and is_callers else 0.0


class _Aim(Enum):
    BEGIN = "join an earlier call, or else begin its own"
    FIND = "only join an earlier call"
    RESUME = "go on with the call whose question it answers"


class _Arrival(msgspec.Struct, eq=False):
    waiter: Waiter
    call: Call
    aim: _Aim
    placed: Awaited | None = None
    tried: dict[bytes, Awaited] = {}
    """What it has tried to take over, by call. An unconfirmed write may yet be stored."""


class _Equals(msgspec.Struct):
    """What this bridge last saw of one record, and the requests that wait to get into it."""

    name: str
    calls: list[Awaited] = []
    revision: int = 0
    arrivals: dict[_Arrival, None] = {}
    is_placing: bool = False
    placed: asyncio.Event | None = None


class Recognition:
    """Methods leave a waiter in the request for `delivery`. They can raise BrokerError."""

    def __init__(
        self,
        records: RepeatRecords,
        payloads: Payloads,
        alarms: Alarms,
        followers: Followers,
        waiters: Waiters,
    ) -> None:
        self._process = waiters.process
        self._records = records
        self._payloads = payloads
        self._alarms = alarms
        self._followers = followers
        self._waiters = waiters
        self._busy: dict[str, _Equals] = {}
        self._idle: Recent[str, _Equals] = Recent(_REMEMBERED)

    async def begin(self, request: Request, call: Call, by: float) -> Call:
        """The earlier call that this one repeats, or else this one."""
        if earlier := await self._arrive(request, call, _Aim.BEGIN, by):
            return earlier
        # The request may have lain in a frozen bridge while its repeat ran through another.
        if request.client.is_disconnected():
            if request.waiter:
                self._waiters.move(request.waiter, WaiterState.CLOSED)
            raise RefusedError(Kind.CANCELLED, "was cancelled")
        return call

    async def find(self, request: Request, call: Call, by: float) -> Call | None:
        """The earlier call that this one repeats, if any."""
        # Arguments that have no fingerprint have begun no call.
        with contextlib.suppress(UnicodeError):
            if not too_deep(request.sent_arguments):
                return await self._arrive(request, call, _Aim.FIND, by)
        return None

    async def resume(self, request: Request, call: Call) -> None:
        """The request answers a question of this call, and now waits for its outcome."""
        await self._arrive(request, call, _Aim.RESUME)

    async def owe(self, request: Request, call: Call, outcome: Outcome) -> None:
        """A task counted as delivered, but its outcome was withheld, so a repeat is to find it."""
        if (now := time.time()) < outcome.ended + call.repeat_window:
            bare = replace(call, params=Payload(), deadline=max(call.deadline, now + _PATIENCE))
            await self._arrive(request, bare, _Aim.BEGIN)
            if request.waiter:
                self._waiters.move(request.waiter, WaiterState.GONE)

    async def _arrive(self, request: Request, call: Call, aim: _Aim, by: float = 0) -> Call | None:
        name = self._records.name(call, request.sent_arguments)
        equals = self._busy.get(name) or self._idle.pop(name, None) or _Equals(name)
        waiter = self._waiters.add(request.client, request.id, request.came)
        arrival = _Arrival(waiter, call, aim)
        self._busy[name], equals.arrivals[arrival] = equals, None
        try:
            await self._await_place(equals, arrival, by)
        except BaseException as error:
            self._give_up(arrival)
            if arrival.tried and aim is not _Aim.RESUME and isinstance(error, BrokerError):
                reason = "was sent before, and the broker could not hand that call over"
                raise RefusedError(Kind.OUTCOME_UNKNOWN, reason, never_ran=False) from None
            raise
        finally:
            self._leave(equals, arrival)
        if not (placed := arrival.placed):
            self._give_up(arrival)
            return None
        request.waiter, waiter.is_shared = waiter, placed.is_shared
        earlier = arrival.tried.get(bytes(placed.call))
        own = placed.decoded() if earlier else call
        waiter.call_id, waiter.expires = own.id, placed.expires
        if not earlier:
            return None
        await self._waiters.take_over(earlier.bridge, earlier.waiter)
        await self._followers.welcome_back(own)
        return own

    def _give_up(self, arrival: _Arrival) -> None:
        """If its taking over is stored after all, the next repeat must find the outcome owed."""
        state = WaiterState.GONE if arrival.tried else WaiterState.CLOSED
        self._waiters.move(arrival.waiter, state)

    def _leave(self, equals: _Equals, arrival: _Arrival) -> None:
        equals.arrivals.pop(arrival, None)
        if not equals.arrivals and self._busy.get(equals.name) is equals:
            self._idle.put(equals.name, self._busy.pop(equals.name))

    async def _await_place(self, equals: _Equals, arrival: _Arrival, by: float) -> None:
        """One request at a time does the work, for all that have arrived."""
        now = time.time()
        seconds = min(max(by - now, _PATIENCE), arrival.call.deadline - now)
        try:
            with Timeout(self._alarms, seconds):
                while arrival in equals.arrivals:
                    if equals.is_placing:
                        equals.placed = equals.placed or asyncio.Event()
                        await equals.placed.wait()
                    else:
                        await self._place_all(equals, by)
        except TimeoutError:
            raise BrokerError("the record of equal calls was not written in time") from None

    async def _place_all(self, equals: _Equals, by: float) -> None:
        equals.is_placing = True
        try:
            await persist(lambda: self._place(equals), by)
        finally:
            waiting, equals.placed, equals.is_placing = equals.placed, None, False
            if waiting:
                waiting.set()

    async def _place(self, equals: _Equals) -> None:
        # A request that came much later than another may be its repeat, so it has to come after it.
        if len(batch := [*equals.arrivals]) > 1:
            until = min(each.waiter.came for each in batch) + SOONEST_TIMEOUT
            batch = [each for each in batch if each.waiter.came < until]
        records = self._records
        # What we remember of the record is tried first, since the write fails if it has changed.
        is_fresh = any(each.aim is not _Aim.BEGIN for each in batch)
        if is_fresh:
            equals.calls, equals.revision = await records.read(equals.name)
        orphans, over = await self._sort_out(equals.calls, batch) if equals.calls else ([], [])
        while True:
            batch = [each for each in batch if each in equals.arrivals]
            calls = self._with(batch, equals.calls, orphans, over)
            must_write = not is_fresh or any(each.placed for each in batch)
            if not (must_write or over):
                break
            if must_write and await self._write(equals, calls, is_fresh):
                break
            equals.calls, equals.revision = await records.read(equals.name)
            # What comes into the record after this read is younger than the batch, unless it has
            # taken another's place.
            if orphans or not is_fresh or _was_taken_over(over, equals.calls):
                is_fresh, (orphans, over) = True, await self._sort_out(equals.calls, batch)
            elif not must_write:
                break
        for each in batch:
            equals.arrivals.pop(each, None)

    async def _write(self, equals: _Equals, calls: list[Awaited], is_fresh: bool) -> bool:
        """False if the record has to be read first."""
        try:
            revision = await self._records.write(equals.name, calls, equals.revision)
        except FullError:
            if is_fresh:  # Otherwise we read first, so that no repeat hears "it did not run".
                raise
            return False
        if revision:
            equals.calls, equals.revision = calls, revision
        return bool(revision)

    def _with(
        self,
        batch: list[_Arrival],
        stored: list[Awaited],
        orphans: list[Awaited],
        over: list[Awaited],
    ) -> list[Awaited]:
        """The record, once each arrival has taken over an orphan or added its own call."""
        me, calls = self._process, {(each.bridge, each.waiter): each for each in stored}
        for each in over:
            calls.pop((each.bridge, each.waiter), None)
        room = min(MAX_RECORD, self._payloads.inline_limit)
        room -= sum(len(each.call) for each in calls.values())
        for arrival in batch:
            waiter, call = arrival.waiter, arrival.call
            if (me, waiter.number) in calls or not waiter.is_waiting:
                pass  # An earlier try was stored after all, or nobody is left to place.
            elif earlier := _to_take(arrival, calls, orphans):
                arrival.tried[bytes(earlier.call)] = calls.pop((earlier.bridge, earlier.waiter))
                calls[me, waiter.number] = replace(earlier, bridge=me, waiter=waiter.number)
                waiter.expires = earlier.expires
            elif arrival.aim is not _Aim.FIND and room > 0:
                json = msgspec.Raw(to_json(call))
                waiter.expires = call.deadline + call.repeat_window
                calls[me, waiter.number] = Awaited(me, waiter.number, waiter.expires, json)
                room -= len(json)
        for arrival in batch:
            arrival.placed = calls.get((me, arrival.waiter.number))
        return list(calls.values())

    async def _sort_out(
        self, calls: list[Awaited], batch: list[_Arrival]
    ) -> tuple[list[Awaited], list[Awaited]]:
        """The calls whose outcome waits for a repeat, oldest first, and those that are over."""
        me, now = self._process, time.time()
        if not (came := [each.waiter.came for each in batch if each.aim is not _Aim.RESUME]):
            return [], []
        own = {each.waiter.number for each in batch if each.waiter.is_waiting}
        over = [each for each in calls if each.expires < now]
        by_bridge: dict[str, list[Awaited]] = defaultdict(list)
        for each in calls:
            if each.expires >= now and not (each.bridge == me and each.waiter in own):
                by_bridge[each.bridge].append(each)
        orphans: list[Awaited] = []

        async def ask(bridge: str, theirs: list[Awaited]) -> None:
            query = WaiterQuery(
                [each.waiter for each in theirs], len(came), time.time() - max(came)
            )
            standing = await self._standing(bridge, query)
            gone, waiting = set(standing.gone), set(standing.waiting)
            for each in theirs:
                if each.waiter in gone and await self._is_worth_joining(each.decoded()):
                    orphans.append(replace(each, is_shared=True) if standing.is_silent else each)
                elif each.waiter not in waiting:
                    over.append(each)

        await asyncio.gather(*(ask(*each) for each in by_bridge.items()))
        return sorted(orphans, key=lambda each: each.expires), over

    async def _standing(self, bridge: str, query: WaiterQuery) -> WaiterStatus:
        if bridge == self._process:
            return await self._waiters.standing(query)
        return await self._records.standing(bridge, query)

    async def _is_worth_joining(self, call: Call) -> bool:
        if (outcome := await self._followers.recorded(call)) is None:
            return True
        is_void = outcome.never_ran or outcome.caller_left or lack_of(outcome)
        return not is_void and time.time() < outcome.ended + call.repeat_window


def _was_taken_over(over: list[Awaited], calls: list[Awaited]) -> bool:
    """A call also seems to be over if it went to another request before its bridge was asked."""
    holders = {bytes(each.call): (each.bridge, each.waiter) for each in over}
    return any(
        holders.get(bytes(each.call)) not in (None, (each.bridge, each.waiter)) for each in calls
    )


def _to_take(
    arrival: _Arrival, calls: dict[tuple[str, int], Awaited], orphans: list[Awaited]
) -> Awaited | None:
    if arrival.aim is _Aim.RESUME:
        return next((each for each in calls.values() if each.decoded().id == arrival.call.id), None)
    return next((each for each in orphans if (each.bridge, each.waiter) in calls), None)
