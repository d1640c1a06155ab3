"""Follow one call: give the state machine its events, and perform the actions that it returns."""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from toolbus.broker.connection import Connection
from toolbus.broker.notices import HandedOver, Log, Notice, Progress, Question
from toolbus.broker.signals import Signals
from toolbus.broker.transport.pacing import BULK, time_to_cross
from toolbus.concurrency.background import Background
from toolbus.concurrency.timers import Alarm, Timeout
from toolbus.model.envelopes import Call, Link
from toolbus.model.errors import BrokerError, FullError, Kind, NotStoredError
from toolbus.model.names import tool_scope
from toolbus.model.outcomes import Attempt, Failure, Hop, Outcome
from toolbus.model.sealed_json import JsonBytes
from toolbus.stores.controls import Controls
from toolbus.stores.ledger import Ledger, Silence
from toolbus.stores.payloads import Payloads, too_slow
from toolbus.stores.queues.queue import Queue, Ticket
from toolbus_bridge.calls.affinity import Affinity
from toolbus_bridge.calls.tracking import machine, timing
from toolbus_bridge.calls.tracking.messages import (
    Action,
    Dequeue,
    Do,
    Heard,
    LedgerRead,
    QueueChecked,
    Recorded,
    Send,
    TrackingEvent,
    TurnedAway,
    WriteEnding,
    Written,
)
from toolbus_bridge.calls.tracking.state import Interest, TrackedCall
from toolbus_bridge.calls.turns.line import Place
from toolbus_bridge.calls.turns.lines import Lines
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.model.signed_in import SignedIn

_MAX_NOTICES = 10_000
_FOR_THE_CLIENT = (Progress, Log, Question)
NoticeListener = Callable[[Progress | Log | Question], Awaitable[bool]]
"""Passes on what a running tool says. Returns True if the client must first get this question."""


@dataclass(slots=True)
class FollowerParts:
    """What followers act on. It is also the `LocalFacts` that the state machine reads."""

    connection: Connection
    queue: Queue
    ledger: Ledger
    payloads: Payloads
    signals: Signals
    controls: Controls
    catalog: LocalCatalog
    affinity: Affinity
    lines: Lines
    background: Background

    def is_live(self, link: Link) -> bool:
        return self.catalog.is_live(link)

    def is_paused(self, link: Link) -> bool:
        return self.catalog.is_paused(link)

    def has_rate(self, link: Link) -> bool:
        return bool(self.controls.policy(link).rates)

    def successor(self, call: Call) -> Link | None:
        return self.catalog.successor(call)


class Follower:
    def __init__(
        self,
        parts: FollowerParts,
        state: TrackedCall,
        params: JsonBytes | None,
        on_outcome: Callable[["Follower", Outcome], None],
    ) -> None:
        """`params` is None if the call carries them."""
        self.state = state
        self.params = params
        self.listener: NoticeListener | None = None
        self.progress: Progress | None = None
        """The latest."""
        self.token: SignedIn | None = None
        """The caller's, which an inner call may have to exchange."""
        self._parts = parts
        self._on_outcome = on_outcome
        self._answer_by = timing.answer_by(state.call, state.was_accepted, state.entered)
        self._place: Place | None = None
        self._was_taken_back = False
        self._notices: deque[Notice] = deque(maxlen=_MAX_NOTICES)
        self._sleeping: tuple[asyncio.Future[None], Alarm] | None = None
        self._packed_in: int | None = None
        self._silences: dict[int, Silence] = {}
        self._question: tuple[Question | None, float] = (None, 0.0)

    @property
    def call(self) -> Call:
        return self.state.call

    @property
    def open_question(self) -> Question | None:
        question, heard = self._question
        return question if time.time() < heard + timing.QUIET else None

    @property
    def unread_outcomes(self) -> list[Outcome]:
        return [each for each in self._notices if isinstance(each, Outcome)]

    def note_answers(self, question_id: str, keys: Iterable[str]) -> None:
        """Hide these requests at once. If the reply is lost, the worker asks for them again."""
        question, _ = self._question
        if question and question.id == question_id:
            question.answered = tuple({*question.answered, *keys})

    def hear(self, notice: Notice) -> None:
        for link in self.state.call.links:
            if link.tool == notice.tool:
                if not self._sleeping:
                    self._free_place_after(notice)
                self._notices.append(notice)
                return self._wake_up()
        return None

    def want(self, interest: Interest) -> None:
        self._decide(interest)
        self._wake_up()

    def leave_line(self, attempts: tuple[Attempt, ...] = ()) -> None:
        if self._place:
            self._parts.lines.leave(self._place, attempts)
            self._place = None

    async def run(self, pause_at: float = math.inf) -> Outcome | Question | None:
        """Returns by the call's deadline, or with None at `pause_at` or once it is spare.

        Until it has given an outcome, it can be run again.
        """
        try:
            with Timeout(self._parts.connection.alarms, self._answer_by - time.time()):
                while True:
                    question = None
                    if not self._notices:
                        is_due = time.time() >= self.state.look_at
                        await (self._look() if is_due else self._sleep(pause_at))
                    elif isinstance(notice := self._notices.popleft(), _FOR_THE_CLIENT):
                        question = await self._pass_on(notice)
                    else:
                        self._decide(notice)
                    if outcome := self.state.outcome:
                        break
                    if question or time.time() >= pause_at or self._is_spare:
                        return question
        except TimeoutError:
            for each in self.unread_outcomes:
                self._decide(each)
            self._decide(Heard.OVERDUE)
            outcome = self.state.outcome
        assert outcome
        self._on_outcome(self, outcome)
        return outcome

    async def packed(self, is_parked: bool = False) -> Call:
        """The call with its params, which are stored anew if the broker may have lost them."""
        call, payloads, epoch = self.state.call, self._parts.payloads, self._parts.connection.epoch
        if self.params is not None and self._packed_in != epoch:
            is_bulk, until = len(self.params) > BULK, call.deadline + 60
            toward = (self._parts.catalog.workers_behind(call.link), call.id) if is_bulk else None
            self.call.params = await payloads.pack(
                bytes(self.params), call.tool, until, 0, toward, is_parked=is_parked
            )
            self._packed_in = epoch
        if call.link.group:
            copy = payloads.copy_for(call.link.tool, self.call.params, call.deadline + 60)
            self.call.params = await copy
        (call := self.state.call).seal()  # It may have moved on to another link meanwhile.
        return call

    @property
    def _is_spare(self) -> bool:
        """Another follows the call: a later repeat, or the bridge that we inherited it from."""
        state = self.state
        is_superseded = state.adopted and state.interest is Interest.SUPERSEDED
        return self._was_taken_back or (is_superseded and not self.listener)

    def _free_place_after(self, notice: Notice) -> None:
        """A client that reads slowly holds up its own notices, but must hold up no other call."""
        hop = self.call.hop
        if isinstance(notice, Outcome) and notice.link >= hop.link:
            self.leave_line(notice.attempts[len(hop.attempts) :])
        elif isinstance(notice, HandedOver) and notice.hop.link > hop.link:
            self.leave_line(notice.hop.attempts[len(hop.attempts) :])

    def _decide(self, event: TrackingEvent) -> tuple[Action, ...]:
        before = self.state
        self.state, actions = machine.transition(before, event, self._parts, time.time())
        if self.state.outcome or before.is_in_line or before.call is not self.state.call:
            self._let_go_of(before)
        return actions

    def _let_go_of(self, before: TrackedCall) -> None:
        """Give up a place in a line, and a parked copy, that the call no longer needs."""
        state, parts, call, parked = self.state, self._parts, before.call, before.ticket
        if state.outcome or state.call is not call:
            self.leave_line((state.outcome or state.call.hop).attempts[len(call.hop.attempts) :])
            if state.ticket and not state.outcome:
                self._place = parts.lines.count_in(state.call)
        elif not state.is_in_line and self._place and self._place.on_turn:
            self.leave_line()  # Another request's copy has reached a worker.
        if parked and parked.is_parked and (state.outcome or state.ticket is not parked):
            parts.background.spawn(self._unpark(call, parked))

    async def _unpark(self, call: Call, ticket: Ticket) -> None:
        with contextlib.suppress(BrokerError):  # The sweep finds what this leaves.
            await self._parts.queue.delete(call, ticket, None)

    def _take_turn(self) -> None:
        self._decide(Heard.TURN)
        self._wake_up()

    def _wake_up(self) -> None:
        if self._sleeping:
            (woken, alarm), self._sleeping = self._sleeping, None
            alarm.cancel()
            if not woken.done():
                woken.set_result(None)

    def _sleep(self, pause_at: float) -> Awaitable[None]:
        if self._sleeping:  # A request that was cancelled has left its alarm behind.
            self._wake_up()
        seconds = min(self.state.look_at, pause_at) - time.time()
        woken: asyncio.Future[None] = asyncio.Future()
        self._sleeping = (woken, self._parts.connection.alarms.after(seconds, self._wake_up))
        return woken

    async def _pass_on(self, notice: Progress | Log | Question) -> Question | None:
        if question := notice if isinstance(notice, Question) else None:
            self._question = (question, time.time())
        elif isinstance(notice, Progress):
            self.progress = notice
        return question if self.listener and await self.listener(notice) else None

    async def _look(self) -> None:
        event: TrackingEvent | None = Heard.TIME_TO_LOOK
        while event:
            actions, event = self._decide(event), None
            try:
                for action in actions:
                    event = await (
                        self._publish() if action is Do.PUBLISH else self._perform(action)
                    )
            except BrokerError:
                event = Heard.BROKER_FAILED

    async def _perform(self, action: Action) -> TrackingEvent | None:
        parts, call, ticket = self._parts, self.state.call, self.state.ticket
        match action:
            case Do.PARK:
                return await self._store(is_parked=True)
            case Do.REDIRECT:
                await parts.affinity.redirect(call)
            case Send(tool, signal):
                await parts.signals.send(tool_scope(tool), signal)
            case Do.ASK_IF_DELIVERED if self.state.is_stopping:
                is_taken = ticket and await parts.queue.was_delivered(call, ticket)
                return Heard.DELIVERED if is_taken else Heard.UNDELIVERED
            case Do.ASK_IF_DELIVERED:
                waits = ticket and await parts.queue.is_undelivered(call, ticket)
                return Heard.UNDELIVERED if waits else Heard.DELIVERED
            case Do.READ_LEDGER:
                return await self._read_ledger(call)
            case Do.CHECK_QUEUE if ticket:
                is_gone = not await parts.queue.holds(call, ticket)
                return QueueChecked(is_gone, bool(self._notices))
            case Do.CHECK_NOTICES:
                return QueueChecked(False, bool(self._notices))
            case WriteEnding(ending, revision, stands_if_full):
                try:
                    return Written(action, bool(await parts.ledger.write(call, ending, revision)))
                except FullError:
                    return Written(action, has_won=True) if stands_if_full else Heard.BROKER_FAILED
            case Dequeue(then, may_fail):
                try:
                    if ticket:
                        limit = parts.controls.policy(call.link).concurrency
                        await parts.queue.delete(call, ticket, limit)
                except BrokerError:
                    if not may_fail:
                        raise
                return then
        return None

    async def _publish(self) -> TrackingEvent | None:
        lines, call, ticket = self._parts.lines, self.state.call, self.state.ticket
        place = self._place or lines.enter(call, self._take_turn, self.state.may_be_refused)
        if isinstance(place, Failure):
            return TurnedAway(place)
        self._place = place
        if place.on_turn:
            return Heard.NO_TURN
        if self.state.is_inherited and ticket and ticket.is_parked:
            self._was_taken_back = not await self._parts.queue.is_stored(call, ticket)
            if self._was_taken_back:
                return None
        if len(call.links) > 1:
            call.bridge_hands_over = lines.would_crowd_fallback(call, place)
        return await self._store(is_parked=False)

    async def _store(self, is_parked: bool) -> TrackingEvent:
        store = self._parts.queue.park if is_parked else self._parts.queue.publish
        try:
            if self.params and len(self.params) > BULK and not await self._packs_in_time(is_parked):
                return TurnedAway(too_slow(self.call.link.tool))
            call, adopted = await self.packed(is_parked), self.state.adopted
            try:
                copy = call if call.is_copy == adopted else replace(call, is_copy=adopted)
                return await store(copy)
            except BaseException as error:  # A cancellation too leaves it in doubt.
                if not isinstance(error, NotStoredError):
                    self._decide(Heard.MAYBE_STORED)
                raise
        except FullError:
            reason = "has no room in its queue, or on the broker's disk"
            full = Failure(self.call.link.tool, Kind.UNAVAILABLE, reason, retry_after=1.0)
            return TurnedAway(full) if is_parked else Heard.QUEUE_FULL

    async def _packs_in_time(self, is_parked: bool) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(time_to_cross(self.call.deadline)):
                return bool(await self.packed(is_parked))
        return False

    async def _read_ledger(self, call: Call) -> TrackingEvent:
        ledger = self._parts.ledger
        record, revision = reading = await ledger.read_latest(call)
        if isinstance(record, Hop | Outcome):
            return Recorded(record)
        is_forgotten = not call.is_safe_to_repeat and call.generation != await ledger.generation()
        if not (record or is_forgotten):
            return LedgerRead(reading, is_forgotten=False, is_silent=False)
        silence = self._silences.setdefault(call.hop.link, Silence(self._parts.connection))
        grace = timing.owner_grace(call, record, time.time())
        return LedgerRead(reading, is_forgotten, silence.has_lasted(grace, revision))
