"""The requests on this bridge that are owed an outcome: who still waits, and who has gone."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial

from toolbus.bus import Bus
from toolbus.connection import persist
from toolbus.envelopes import Payload
from toolbus.errors import BrokerError
from toolbus.repeats import Query, Standing, Unanswered
from toolbus.signals import BRIDGES, CancelRequest, Superseded
from toolbus_bridge.client import Client

SOONEST_TIMEOUT = 0.25
"""A client whose call is younger than this has not timed out."""
CANCEL_LAG = 1.0
"""How far a cancellation may lag behind the retry that the same client has sent."""
UNDO_WITHIN = 10.0
"""For how long after its answer a request can be cancelled, which shows that it was not read."""
_NOTE_EVERY = 0.01
_LOOK_EVERY = 0.02


class State(Enum):
    WAITING = "waiting"
    GONE = "gone"
    ANSWERED = "answered"


@dataclass(slots=True, eq=False)
class Waiter:
    number: int
    name: str
    """What a cancellation of the request is called."""
    came: float
    is_disconnected: Callable[[], bool]
    state: State = State.WAITING
    answered: float = 0.0
    expires: float = 0.0
    call_id: str = ""
    result: Payload | None = None
    """A large one, which stays stored for as long as a repeat may need it."""

    @property
    def is_gone(self) -> bool:
        return self.state is State.GONE or (self.state is State.WAITING and self.is_disconnected())

    def doubted_until(self, equal_came: float) -> float:
        """Until when a cancellation may yet show that the equal call is this one's retry."""
        age = min(equal_came, self.answered or equal_came) - self.came
        if age < SOONEST_TIMEOUT:
            return 0.0
        latest = equal_came + min(CANCEL_LAG, age)
        # The timeout can also have crossed with the answer.
        return min(latest, self.answered + min(CANCEL_LAG, age / 10)) if self.answered else latest


class Waiters:
    def __init__(self, bus: Bus, on_superseded: Callable[[str], None]) -> None:
        """`on_superseded` is given the id of a call that a repeat has taken over from us."""
        self._bus = bus
        self._on_superseded = on_superseded
        self._latest = 0
        self._unanswered: dict[int, Waiter] = {}
        self._answered: dict[int, Waiter] = {}
        self._by_name: dict[str, Waiter] = {}
        """Those whose answer is going out, or just has."""
        self._in_order: deque[Waiter] = deque()
        self._has_news = asyncio.Event()
        bus.signals.on(CancelRequest, self._undo)
        bus.signals.on(Superseded, self._supersede)

    def add(self, client: Client, request_id: object, came: float) -> Waiter:
        self._latest += 1
        name = client.request_name(request_id) if client.has_session else ""
        waiter = Waiter(self._latest, name, came, client.is_disconnected)
        self._unanswered[waiter.number] = waiter
        return waiter

    def answer(self, waiter: Waiter, client: Client, result: Payload | None = None) -> None:
        """The response that is about to be sent is a delivery, if the client is still there."""
        waiter.result = result if result and result.key else None
        waiter.name = waiter.name or client.request_name(waiter.call_id)
        self._by_name[waiter.name] = waiter
        client.when_sent(partial(self._sent, waiter))

    def abandon(self, waiter: Waiter) -> None:
        """The request has ended without the outcome, which is now kept for a repeat."""
        waiter.state, waiter.is_disconnected = State.GONE, bool

    def drop(self, waiter: Waiter) -> None:
        """Nobody is owed anything under this waiter's number."""
        if self._unanswered.pop(waiter.number, None):
            self._has_news.set()

    async def take_over(self, bridge: str, number: int) -> None:
        """Tell an earlier request's bridge that a repeat now waits in its place."""
        if bridge == self._bus.process:
            self._supersede(Superseded(bridge, number))
        else:
            await self._bus.signals.send(BRIDGES, Superseded(bridge, number))

    async def standing(self, query: Query) -> Standing:
        """Waits briefly where a waiter may be gone without our having heard of it yet."""
        came = time.time() - query.came
        found = (self._unanswered.get(each) or self._answered.get(each) for each in query.waiters)
        known = [each for each in found if each]
        while len(gone := [each.number for each in known if each.is_gone]) < query.wanted:
            doubts = (each.doubted_until(came) for each in known if not each.is_gone)
            if max(doubts, default=0.0) <= time.time():
                break
            await asyncio.sleep(_LOOK_EVERY)
        waiting = {each.number for each in known if each.state is State.WAITING}
        return Standing(gone, list(waiting.difference(gone)))

    async def run(self) -> None:
        await asyncio.gather(self._keep_notes(), self._forget_in_time())

    async def close(self) -> None:
        with contextlib.suppress(BrokerError):
            if self._latest:
                await self._keep_note()
            await self._forget_answered(time.time())

    def _sent(self, waiter: Waiter) -> None:
        waiter.answered = time.time()
        self._in_order.append(waiter)
        if waiter.is_gone or waiter.number not in self._unanswered:
            self.abandon(waiter)
        else:
            self.drop(waiter)
            waiter.state, waiter.is_disconnected = State.ANSWERED, bool
            self._answered[waiter.number] = waiter

    def _undo(self, signal: CancelRequest) -> None:
        if waiter := self._by_name.pop(signal.request, None):
            self.abandon(waiter)
            if self._answered.pop(waiter.number, None):
                self._unanswered[waiter.number] = waiter
                self._has_news.set()

    def _supersede(self, signal: Superseded) -> None:
        if signal.bridge == self._bus.process and (waiter := self._unanswered.get(signal.waiter)):
            self._on_superseded(waiter.call_id)
            self.drop(waiter)

    async def _keep_notes(self) -> None:
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            with contextlib.suppress(BrokerError):  # A full disk. The next note says it all again.
                await persist(self._keep_note)
            await asyncio.sleep(_NOTE_EVERY)

    async def _keep_note(self) -> None:
        await self._bus.repeats.keep_note(Unanswered(self._latest, tuple(self._unanswered)))

    async def _forget_in_time(self) -> None:
        while True:
            await asyncio.sleep(1)
            now = time.time()
            for waiter in [each for each in self._unanswered.values() if each.expires < now]:
                if waiter.is_gone:
                    self.drop(waiter)
            with contextlib.suppress(BrokerError):  # The sweep finds the results that this leaves.
                await self._forget_answered(now - UNDO_WITHIN)

    async def _forget_answered(self, before: float) -> None:
        while self._in_order and self._in_order[0].answered <= before:
            waiter = self._in_order.popleft()
            if self._by_name.get(waiter.name) is waiter:
                del self._by_name[waiter.name]
            if self._answered.pop(waiter.number, None) and waiter.result:
                await self._bus.payloads.remove(waiter.result)
