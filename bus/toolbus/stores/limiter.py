"""Rate limits across all workers: a schedule of turns (GCRA), advanced by compare-and-swap."""

import asyncio
import contextlib
import math
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from toolbus.broker.bucket import Bucket
from toolbus.broker.connection import RETRY_PAUSE
from toolbus.broker.signals import Signals, SlowDown
from toolbus.concurrency.background import Background
from toolbus.model import codec
from toolbus.model.codec import Codec
from toolbus.model.envelopes import Link
from toolbus.model.errors import BrokerError
from toolbus.model.names import limit_scope, tool_scope
from toolbus.model.policy import Rate
from toolbus.stores.controls import Controls

Schedule = dict[str, float]
"""For each scope, the time up to which its turns are given out.

Beside it stand the time of its last turn, and what that turn made of the first time.
"""

MAX_PAUSE = 900.0
_LOOK_AHEAD = 0.01
_schedules: Codec[Schedule] = Codec(Schedule)


@dataclass(frozen=True)
class Turn:
    at: float
    booked: bool
    """If not, `at` is the earliest time that a turn could have had."""


OVERRULED = Turn(0.0, booked=False)
"""The answer to a request that an operator's change has overtaken."""


def _taken_until(schedule: Schedule, rate: Rate) -> float:
    """A rate that has been raised owes no more than a full burst of its own since the last turn."""
    until = schedule.get(name := rate.schedule, 0.0)
    if until != schedule.get(f"{name} after last"):
        return until  # The last turn was not noted.
    return min(until, schedule[f"{name} last"] + rate.burst * rate.interval)


def _free_at(schedule: Schedule, rates: tuple[Rate, ...], now: float) -> list[float]:
    return [max(now, _taken_until(schedule, r) - (r.burst - 1) * r.interval) for r in rates]


def book(schedule: Schedule, rates: tuple[Rate, ...], now: float, horizon: float) -> Turn:
    """Take the next turn that all `rates` allow. If it is too far off, say when to ask again."""
    free = _free_at(schedule, rates, now)
    at = max(free)
    if at > max(free[0], now + _LOOK_AHEAD):
        # The tool's own rate is the tighter one. Booking ahead on the named limit would make every
        # other tool on it wait as well.
        return Turn(at - max(free[0] - now, _LOOK_AHEAD / 2), booked=False)
    if at > now + horizon:
        return Turn(max(at - horizon, now + horizon / 20), booked=False)
    for rate in rates:
        name, until = rate.schedule, max(_taken_until(schedule, rate), at) + rate.interval
        last = max(at, schedule.get(f"{name} last", 0.0))
        schedule |= {name: until, f"{name} last": last, f"{name} after last": until}
    return Turn(at, booked=True)


def scope_of(link: Link) -> str:
    """Who shares this link's fate when its service asks for a pause."""
    return link.policy.rates[0].scope if link.policy.rates else tool_scope(link.tool)


class Prospect(NamedTuple):
    """About when a call will have its turn, and which limit decides that."""

    at: float
    scope: str


@dataclass
class _TurnRequest:
    rates: tuple[Rate, ...]
    since: float
    by: float
    lead: float
    tool_scope: str = ""
    turn: asyncio.Future[Turn] = field(default_factory=asyncio.Future)
    prospect: tuple[float, str] | None = None

    def horizon(self, now: float) -> float:
        """How far ahead it may book.

        A booked turn is lost with its call or its worker, so never far. The longer a call has
        waited the further, which serves the calls of all workers oldest first.
        """
        waited = max(0.0, now - self.since)
        return 1 + 2 * waited / (waited + 30)


class _Booker:
    """Books for all of this worker's calls on one schedule, in order and in one write."""

    def __init__(self, bucket: Bucket, key: str) -> None:
        self._bucket = bucket
        self._key = key
        self._schedule: Schedule = {}
        self._revision = 0
        self.requests: list[_TurnRequest] = []
        self.has_news = asyncio.Event()

    async def serve(self) -> None:
        while self.requests:
            self.has_news.clear()
            try:
                again = await self._book_all()
            except BrokerError:
                again = time.time() + RETRY_PAUSE
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(1.0, again - time.time())):
                    await self.has_news.wait()
            self.requests = [each for each in self.requests if not each.turn.done()]

    async def _book_all(self) -> float:
        """Answer the requests that can be, and say when to try the rest."""
        schedule, now, again = dict(self._schedule), time.time(), math.inf
        turns: list[tuple[_TurnRequest, Turn]] = []
        waiting: Counter[str] = Counter()
        for request in sorted(self.requests, key=lambda each: each.since):
            if request.turn.done():
                continue
            rates, soonest = request.rates, now + request.lead
            free = zip(rates, _free_at(schedule, rates, soonest), strict=True)
            request.prospect = max((at + waiting[r.scope] * r.interval, r.scope) for r, at in free)
            earliest = request.prospect[0]
            if earliest > max(request.by, soonest):
                turns.append((request, Turn(earliest, booked=False)))
            elif (turn := book(schedule, rates, soonest, request.horizon(now))).booked:
                turns.append((request, turn))
            else:
                again = min(again, turn.at - request.lead)
                # One that waits for its tool's own rate holds up nobody else on the named limit.
                waiting[rates[-1].scope] += 1
        if schedule != self._schedule:
            revision = await self._bucket.swap(self._key, codec.encode(schedule), self._revision)
            if revision is None:
                await self._reload()
                return now
            self._schedule, self._revision = schedule, revision
        for request, turn in turns:
            if not request.turn.done():
                request.turn.set_result(turn)
        return again

    async def _reload(self) -> None:
        stored, self._revision = await self._bucket.read(self._key, _schedules)
        # What we know already stays, in case the read is stale or the broker came back empty.
        for scope, until in (stored or {}).items():
            self._schedule[scope] = max(until, self._schedule.get(scope, 0.0))


class Limiter:
    def __init__(
        self, bucket: Bucket, signals: Signals, controls: Controls, background: Background
    ) -> None:
        self._controls = controls
        self._bucket = bucket
        self._signals = signals
        self._background = background
        self._bookers: dict[str, _Booker] = {}
        self._waiting: dict[float, _TurnRequest] = {}
        self._paused_until: dict[str, float] = {}
        signals.on(SlowDown, self._pause)
        controls.on_change.append(self._overrule)

    def pause_left(self, link: Link) -> float:
        if not self._paused_until:
            return 0.0
        return max(0.0, self._paused_until.get(scope_of(link), 0.0) - time.time())

    async def check_rights(self, link: Link) -> None:
        """Raises DeniedError if this process may not book turns for the link."""
        if link.policy.rates:
            await self._bucket.get(f"{scope_of(link)}.turns")

    async def slow_down(self, link: Link, seconds: float) -> None:
        """Make every worker on this link's limit start nothing for a while."""
        signal = SlowDown(scope_of(link), min(seconds, MAX_PAUSE), bool(link.group))
        self._pause(signal)
        await self._signals.send(signal.scope, signal)

    async def relay_pauses(self) -> None:
        """Pass one group's pause on to the other groups that share its limit."""

        def relay(signal: SlowDown) -> None:
            if signal.needs_relay:
                again = SlowDown(signal.scope, signal.seconds)
                self._background.spawn(self._signals.send(signal.scope, again))

        self._signals.on(SlowDown, relay)
        await self._signals.join(limit_scope("*"))

    def _pause(self, signal: SlowDown) -> None:
        until = time.time() + min(signal.seconds, MAX_PAUSE)
        self._paused_until[signal.scope] = max(until, self._paused_until.get(signal.scope, 0.0))

    def _overrule(self, scope: str) -> None:
        """Have the calls that wait under this tool or named limit ask again."""
        for request in (each for booker in self._bookers.values() for each in booker.requests):
            scopes = (request.tool_scope, *(rate.scope for rate in request.rates))
            if scope in scopes and not request.turn.done():
                request.turn.set_result(OVERRULED)

    async def wait(self, link: Link, since: float, by: float, lead: float) -> Turn:
        """Wait for a turn at least `lead` seconds away, until it is clear that none comes `by`."""
        while pause := self.pause_left(link):
            if time.time() + pause > by:
                return Turn(time.time() + pause, booked=False)
            await asyncio.sleep(pause)
        if not (rates := self._controls.policy(link).rates):
            return Turn(time.time(), booked=True)
        return await self.take_turn(rates, since, by, lead, tool_scope(link.tool))

    async def take_turn(
        self, rates: tuple[Rate, ...], since: float, by: float, lead: float = 0.0, of: str = ""
    ) -> Turn:
        self._waiting[since] = request = _TurnRequest(rates, since, by, lead, of)
        try:
            if (turn := await self._ask(request)).booked:
                await asyncio.sleep(turn.at - time.time())
        finally:
            self._waiting.pop(since, None)
        return turn

    def prospect(self, since: float) -> Prospect | None:
        """That of the call that has waited for a turn `since` this very moment."""
        if not (request := self._waiting.get(since)):
            return None
        return Prospect(*request.prospect or (0.0, request.rates[0].scope))

    async def _ask(self, request: _TurnRequest) -> Turn:
        scope = request.rates[0].scope
        if scope not in self._bookers:
            self._bookers[scope] = _Booker(self._bucket, f"{scope}.turns")
            if not scope.startswith(("caller.", "registrations")):
                await self._signals.join(scope)
        booker = self._bookers[scope]
        booker.requests.append(request)
        booker.has_news.set()
        if len(booker.requests) == 1:
            self._background.spawn(booker.serve())
        return await request.turn
