"""The requests on this bridge that are owed an outcome: who still waits, and who has gone."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from toolbus.broker.connection import persist
from toolbus.broker.signals import BRIDGES, Signals, Superseded
from toolbus.model.errors import BrokerError
from toolbus.stores.repeats import RepeatRecords, Unanswered, WaiterQuery, WaiterStatus
from toolbus_bridge.calls.delivered import DeliveredResults
from toolbus_bridge.model.client import Client
from toolbus_bridge.model.replies import Answer
from toolbus_bridge.model.waiter import Waiter, WaiterState

UNDO_WITHIN = 3.0
"""For how long after its answer a request can be cancelled, which shows that it was not read."""
_NOTE_EVERY = 0.01
_LOOK_EVERY = 0.02
_OWED = (WaiterState.WAITING, WaiterState.ASKED, WaiterState.GONE)


class Waiters:
    def __init__(
        self,
        process: str,
        records: RepeatRecords,
        delivered: DeliveredResults,
        signals: Signals,
        on_superseded: Callable[[str], None],
    ) -> None:
        """`on_superseded` is given the id of a call that a repeat has taken over from us."""
        self.process = process
        self._records = records
        self._delivered = delivered
        self._signals = signals
        self._on_superseded = on_superseded
        self._latest = 0
        self._owed: dict[int, Waiter] = {}
        self._answered: dict[int, Waiter] = {}
        self._by_name: dict[str, Waiter] = {}
        self._in_order_of_answer: deque[Waiter] = deque()
        self._has_news = asyncio.Event()
        signals.on(Superseded, self._supersede)

    def add(self, client: Client, request_id: object, came: float) -> Waiter:
        self._latest += 1
        waiter = self._owed[self._latest] = Waiter(self._latest, came, client)
        if client.has_session:
            self._name(waiter, client.request_name(request_id))
        return waiter

    def answer(self, waiter: Waiter, answer: Answer | None = None) -> None:
        """The response that is about to be sent is a delivery, if the client is still there."""
        if client := waiter.client:
            if not waiter.name:
                self._name(waiter, client.request_name(waiter.call_id))
            client.when_sent(partial(self._sent, waiter, answer))

    def move(self, waiter: Waiter, state: WaiterState) -> None:
        """The one place where a waiter's state changes. None goes back to WAITING."""
        if waiter.state is WaiterState.CLOSED:
            return
        number, was_owed, is_owed = waiter.number, waiter.state in _OWED, state in _OWED
        del (self._owed if was_owed else self._answered)[number]
        waiter.state, waiter.client = state, None
        if state is not WaiterState.CLOSED:
            (self._owed if is_owed else self._answered)[number] = waiter
        elif self._by_name.get(waiter.name) is waiter:
            del self._by_name[waiter.name]
        if not was_owed:
            (self._delivered.put_back if is_owed else self._delivered.forget)(number)
        if was_owed != is_owed:
            self._has_news.set()

    def take_back(self, name: str) -> bool:
        """Its client has cancelled the request, so will not read an answer. False if not ours."""
        if waiter := self._by_name.pop(name, None):
            self.move(waiter, WaiterState.GONE)
        return waiter is not None

    async def take_over(self, bridge: str, number: int) -> None:
        """Tell an earlier request's bridge that another now waits in its place."""
        if bridge == self.process:
            self._supersede(Superseded(bridge, number))
        else:
            await self._signals.send(BRIDGES, Superseded(bridge, number))

    async def standing(self, query: WaiterQuery) -> WaiterStatus:
        """Waits briefly where a waiter may be gone without our having heard of it yet."""
        came = time.time() - query.age
        found = (self._owed.get(each) or self._answered.get(each) for each in query.waiters)
        known = [each for each in found if each]
        while sum(each.is_gone for each in known) < query.wanted:
            if max((each.doubted_until(came) for each in known), default=0.0) <= time.time():
                break
            await asyncio.sleep(_LOOK_EVERY)
        await self._delivered.until_back(query.waiters)
        standing = WaiterStatus()
        for each in known:
            # A question that has stayed open goes to the repeat. Its first client can still answer.
            if each.is_gone or (each.state is WaiterState.ASKED and each.doubted_until(came)):
                standing.gone.append(each.number)
            elif each.state in _OWED:
                standing.waiting.append(each.number)
        return standing

    async def run(self) -> None:
        await asyncio.gather(self._keep_notes(), self._close_in_time())

    async def close(self) -> None:
        with contextlib.suppress(BrokerError):
            if self._latest:
                await self._keep_note()
        await self._delivered.flush()

    def _name(self, waiter: Waiter, name: str) -> None:
        waiter.name, self._by_name[name] = name, waiter

    def _sent(self, waiter: Waiter, answer: Answer | None) -> None:
        if waiter.is_gone:
            self.move(waiter, WaiterState.GONE)
        elif waiter.state is not WaiterState.CLOSED:
            waiter.answered = time.time()
            self._in_order_of_answer.append(waiter)
            self.move(waiter, WaiterState.ANSWERED)
            if answer and not waiter.is_shared:
                self._delivered.drop(answer, waiter.number)

    def _supersede(self, signal: Superseded) -> None:
        if signal.bridge == self.process and (waiter := self._owed.get(signal.waiter)):
            self._on_superseded(waiter.call_id)
            self.move(waiter, WaiterState.CLOSED)

    async def _keep_notes(self) -> None:
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            with contextlib.suppress(BrokerError):  # A full disk. The next note says it all again.
                await persist(self._keep_note)
            await asyncio.sleep(_NOTE_EVERY)

    async def _keep_note(self) -> None:
        await self._records.keep_note(Unanswered(self._latest, tuple(self._owed)))

    async def _close_in_time(self) -> None:
        while True:
            await asyncio.sleep(1)
            now = time.time()
            for waiter in [each for each in self._owed.values() if each.expires < now]:
                if waiter.is_gone or waiter.state is WaiterState.ASKED:
                    self.move(waiter, WaiterState.CLOSED)
            self._close_answered(now - UNDO_WITHIN)

    def _close_answered(self, before: float) -> None:
        while self._in_order_of_answer and self._in_order_of_answer[0].answered <= before:
            if (waiter := self._in_order_of_answer.popleft()).state is WaiterState.ANSWERED:
                self.move(waiter, WaiterState.CLOSED)
