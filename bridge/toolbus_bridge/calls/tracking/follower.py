"""Follow one call until it has an outcome.

Usually that is one publish and one notice. When the notices stop, the follower looks: it reads the
ledger, stores the call again if the queue has lost it, or withdraws a link that has not started.
Each of these is safe for any number of bridges to do at once, so any bridge can adopt a call.
"""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from enum import Enum

from msgspec.structs import replace

from toolbus.broker.notices import HandedOver, Held, Log, Notice, Progress, Question
from toolbus.broker.signals import CallerLeft, Cancel, Follow
from toolbus.bus import Bus
from toolbus.concurrency.timers import Timeout
from toolbus.model.envelopes import Attempt, Call, Ending, Failure, Hop, Link, Outcome
from toolbus.model.errors import BrokerError, FullError, Kind, NotStoredError
from toolbus.model.subjects import tool_scope
from toolbus.stores.controls import paused
from toolbus.stores.ledger import OWNER_GRACE, RECONNECT_GRACE, Claim, Reading, Silence
from toolbus.stores.queues.queue import ACK_WAIT, Ticket
from toolbus_bridge.calls.affinity import Affinity
from toolbus_bridge.calls.chains import no_worker
from toolbus_bridge.catalog.directory import Directory

BROKER_AWAY = "could not be queued, because the broker is away"
QUIET = 2.5
"""A worker that holds the call would have said so within this time."""
_RECOVERY = ACK_WAIT + 3
"""How long a call gets to reach a worker again, after it lost one or the broker."""
_MAX_NOTICES = 10_000
_NO_ENTRY = Reading(None, 0)
_FORGOTTEN = "was under way when the broker lost its data"


Listener = Callable[[Progress | Log | Question], Awaitable[bool]]
"""Passes on what a running tool says. Returns True if the client must first get this question."""


class Interest(Enum):
    """What is still wanted of the call."""

    WANTED = "all of it"
    IF_STARTED = "all of it, if it has started"
    ATTEMPT_ONLY = "the attempt that is running, if its tool is one that finishes"
    NONE = "nothing: it is cancelled"


def answer_margin(seconds: float) -> float:
    """How long before the caller's deadline work stops, so that the answer is in time."""
    return min(0.5, seconds / 10)


class Follower:
    def __init__(
        self,
        bus: Bus,
        directory: Directory,
        affinity: Affinity,
        call: Call,
        params: bytes | None,
        adopted: bool,
        on_outcome: Callable[["Follower", Outcome], None],
    ) -> None:
        """`params` is None if the call carries them. An `adopted` call began in another request."""
        self._bus = bus
        self._directory = directory
        self._affinity = affinity
        self.params = params
        self._packed_in: int | None = None
        self._on_outcome = on_outcome
        self._notices: deque[Notice] = deque(maxlen=_MAX_NOTICES)
        self._wake: asyncio.Future[None] | None = None
        self._interest = Interest.WANTED
        self._repeat_due = 0.0
        self._is_superseded = False
        self._may_be_stored = call.kept or adopted
        self._answer_by = call.deadline + answer_margin(call.deadline - call.accepted) / 2
        if adopted and call.deadline < time.time():
            self._answer_by = time.time() + OWNER_GRACE + 5
        self.call = call
        self.adopted = adopted
        self.was_accepted = adopted
        self.is_responsible = not call.generation
        """For the dead letter. With the ledger, whoever wrote the ending is."""
        self.listener: Listener | None = None
        self._question: tuple[Question | None, float] = (None, 0.0)
        self._enter(call.hop)

    def _enter(self, hop: Hop, ticket: Ticket | None = None) -> None:
        self.call = self.call if hop is self.call.hop else self.call.at(hop)
        self._entered = self._waiting_since = time.time()
        self._ticket = ticket
        self._link_was_accepted = self.adopted or ticket is not None
        self._has_looked = self.adopted or hop.link > 0
        self._held_at = 0.0
        self._look_at = 0.0
        self._silence = Silence(self._bus.connection)

    def hear(self, notice: Notice) -> None:
        for link in self.call.links:
            if link.tool == notice.tool:
                self._notices.append(notice)
                return self._wake_up()
        return None

    @property
    def open_question(self) -> Question | None:
        question, heard = self._question
        return question if time.time() < heard + QUIET else None

    @property
    def sequence(self) -> int:
        """Where the current link is stored, or 0 if we do not know."""
        return self._ticket.sequence if self._ticket else 0

    @property
    def held_at(self) -> float:
        """When a worker last said that it has the current link."""
        return self._held_at

    def note_answers(self, question_id: str, keys: Iterable[str]) -> None:
        """Hide these requests at once. If the reply is lost, the worker asks for them again."""
        question, _ = self._question
        if question and question.id == question_id:
            question.answered = tuple({*question.answered, *keys})

    def cancel(self) -> None:
        self._want(Interest.NONE)

    def leave(self, interest: Interest) -> None:
        """The request that the follower serves has gone. The ledger says what has started."""
        if self._interest is Interest.WANTED and not self._is_superseded:
            self._repeat_due = time.time() + self.call.repeat_window
            self._want(interest if self.call.generation else Interest.NONE)

    def supersede(self) -> bool:
        """Leave the say to a repeat. Returns whether the worker may think that nobody waits."""
        self._is_superseded, had_left = True, self._interest is Interest.ATTEMPT_ONLY
        self._want(Interest.WANTED if had_left else self._interest)
        return had_left

    def _want(self, interest: Interest) -> None:
        self._interest, self._look_at = interest, 0.0
        self._wake_up()

    @property
    def _is_wanted(self) -> bool:
        return self._interest is Interest.WANTED

    @property
    def _is_spare(self) -> bool:
        """It served a repeat, and a later one has a follower of its own."""
        return self._is_superseded and self.adopted and self._is_wanted and not self.listener

    def _wake_up(self) -> None:
        if self._wake and not self._wake.done():
            self._wake.set_result(None)

    async def run(self, pause_at: float = math.inf) -> Outcome | Question | None:
        """Returns by the call's deadline, or with None at `pause_at` or once it is spare.

        Until it has given an outcome, it can be run again.
        """
        try:
            with Timeout(self._bus.alarms, self._answer_by - time.time()):
                while not isinstance(ending := await self._step(pause_at), Outcome):
                    if isinstance(ending, Hop):
                        self._enter(ending)
                    elif ending or time.time() >= pause_at or self._is_spare:
                        return ending
        except TimeoutError:
            ending = self._overdue()
        self._on_outcome(self, ending)
        return ending

    async def _step(self, pause_at: float) -> Ending | Question | None:
        if self._notices:
            return await self._take(self._notices.popleft())
        if (seconds := self._look_at - time.time()) > 0:
            self._wake = asyncio.Future()
            timer = self._bus.alarms.after(min(seconds, pause_at - time.time()), self._wake_up)
            try:
                await self._wake
            finally:
                timer.cancel()
            return None
        try:
            if self._has_looked or self._is_over or not self._directory.is_live(self.call.link):
                return await self._look()
            # A new call for a live tool, so there is nothing to find out first.
            self._has_looked = True
            return await self._publish(_NO_ENTRY)
        except BrokerError:
            self._look_at = time.time() + 0.25
            return None

    async def _take(self, notice: Notice) -> Outcome | Question | None:
        link = self.call.hop.link
        match notice:
            case Outcome() if notice.answer or notice.link >= link:
                return notice
            case HandedOver(hop, sequence) if hop.link > link:
                self._enter(hop, Ticket(sequence, self._bus.connection.epoch) if sequence else None)
            case Held() if notice.link >= link and self._is_wanted:
                self._held_at = self._waiting_since = time.time()
                self._look_at = self._held_at + QUIET
            case Progress() | Log() if self.listener:
                await self.listener(notice)
            case Question():
                self._question = (notice, time.time())
                if self.listener and await self.listener(notice):
                    return notice
        return None

    async def _look(self) -> Ending | None:
        if self._interest is Interest.IF_STARTED and self.call.hop.link > 0:
            self._interest = Interest.WANTED
        if not self._is_over and (link := self._directory.successor(self.call)):
            await self._move_to(link)
        call, bus, ticket = self.call, self._bus, self._ticket
        if call.link.worker:
            await self._affinity.redirect(call)
        if self.adopted:
            await bus.signals.send(tool_scope(call.link.tool), Follow(call.key, bus.process))
        may_just_wait = ticket and not self.adopted and not self._reason_to_withdraw()
        if ticket and may_just_wait and await bus.queue.is_undelivered(call, ticket):
            self._look_again(min(5.0, max(1.0, (time.time() - self._entered) / 4)))
            return None
        entry = _NO_ENTRY
        if call.generation and self._has_looked and self._may_be_stored:
            record, revision = entry = await bus.ledger.read_latest(call)
            if isinstance(record, Hop | Outcome):
                return record
            if record or await self._is_forgotten():
                grace = record.grace if record else OWNER_GRACE
                # After the deadline an owner has nothing left to do but record the outcome.
                grace = grace if time.time() < call.deadline else min(grace, RECONNECT_GRACE)
                if not self._silence.has_lasted(grace, revision):
                    await self._leave_to_owner()
                    return None
                # A claim from a backup does not show that no later link has run.
                if not (record and record.idempotent) or await self._is_forgotten():
                    lost = record.abandoned(call) if record else self._unknown(_FORGOTTEN)
                    return await self._end(lost, revision)
        self._has_looked = True
        if ticket and not self._is_over and not await bus.queue.holds(call, ticket):
            # The queue lost the call, or a worker finished it and we lost the notice.
            self._ticket = None
            if not self.adopted:
                self._waiting_since = time.time()
        if self._notices:
            return None
        if failure := self._reason_to_withdraw():
            return await self._withdraw(failure, entry)
        if self._ticket is None and not (self.adopted and time.time() < self._entered + QUIET):
            return await self._publish(entry)
        self._look_again()
        return None

    async def _move_to(self, link: Link) -> None:
        """Leave the queue of a version that has no worker left. The next look publishes anew."""
        call, at = self.call, self.call.hop.link
        if self._ticket:
            await self._delete(call, self._ticket)
        self.call = replace(call, links=(*call.links[:at], link, *call.later_links))
        self._ticket, self._waiting_since, self._has_looked = None, time.time(), True

    def _look_again(self, seconds: float | None = None) -> None:
        now = time.time()
        if seconds is None:
            # A call that ends before its worker hears of us sends us no notice.
            seconds = min(1.0, 0.05 + (now - self._entered) / 10) if self.adopted else 1.0
        due = self._withdraw_at
        self._look_at = min(now + seconds, due) if due > now else now + seconds

    @property
    def _is_over(self) -> bool:
        return not self._is_wanted or time.time() >= self.call.deadline

    @property
    def _withdraw_at(self) -> float:
        reconnected = self._bus.connection.connected_at
        upset = max(self._held_at, reconnected if reconnected > self._entered else 0.0)
        # A little after its start-by time, since a worker may just have taken it.
        due = self.call.start_by(max(self._waiting_since, upset)) + 0.25
        return min(max(due, upset + _RECOVERY), self.call.deadline)

    def _reason_to_withdraw(self) -> Failure | None:
        link, is_live = self.call.link, self._directory.is_live(self.call.link)
        if not self._is_wanted:
            has_left = self._interest is not Interest.NONE
            return Failure(link.tool, Kind.CANCELLED, "was cancelled", caller_left=has_left)
        is_paused = self._directory.is_paused(link)
        if time.time() < self._withdraw_at and (is_live or is_paused or not self.call.later_links):
            return None
        if self._held_at and not self.call.generation:
            return Failure(link.tool, Kind.TIMEOUT, "lost its worker, and no other took over")
        if not self._bus.connection.is_up:
            return Failure(link.tool, Kind.UNAVAILABLE, BROKER_AWAY, retry_after=5.0)
        if is_paused:
            return paused(link)
        if not is_live:
            return no_worker(link)
        again = max(1.0, link.policy.max_wait)
        if self._bus.controls.policy(link).rates:
            reason = "is at its rate limit, with no turn free in time"
            return Failure(link.tool, Kind.RATE_LIMIT, reason, retry_after=again)
        return Failure(link.tool, Kind.UNAVAILABLE, "had no free worker in time", retry_after=again)

    async def _is_forgotten(self) -> bool:
        """Whether the broker has lost a ledger in which a link may have been claimed."""
        call = self.call
        if call.is_safe_to_repeat:
            return False
        return call.generation != await self._bus.ledger.generation()

    async def _leave_to_owner(self) -> None:
        self._waiting_since = time.time()
        self._look_again()
        match self._interest:
            case Interest.NONE:
                await self._signal_cancel(self.call)
            case Interest.ATTEMPT_ONLY:
                left = CallerLeft(self.call.key, self._repeat_due)
                await self._bus.signals.send(tool_scope(self.call.link.tool), left)
            case Interest.IF_STARTED:
                self._interest = Interest.WANTED

    async def packed(self) -> Call:
        """The call with its params, which are stored anew if the broker may have lost them."""
        call, epoch = self.call, self._bus.connection.epoch
        if self.params is not None and self._packed_in != epoch:
            payloads, keep_until = self._bus.payloads, call.deadline + 60
            self.call.params = await payloads.pack(self.params, call.tool, keep_until, by=0)
            self._packed_in = epoch
        if call.link.group:
            copy = self._bus.payloads.copy_for(call.link.tool, self.call.params, call.deadline + 60)
            self.call.params = await copy
        return self.call

    async def _publish(self, entry: Reading) -> Ending | None:
        may_have_been_stored = self._may_be_stored
        try:
            call = await self.packed()
            if call.is_copy != self.adopted:
                call = replace(call, is_copy=self.adopted)
            self._may_be_stored = True
            self._ticket = await self._bus.queue.publish(call)
        except NotStoredError as error:
            self._may_be_stored = may_have_been_stored
            # A call that was accepted is never pushed out by the ones behind it.
            if not isinstance(error, FullError) or self._link_was_accepted:
                raise
            reason = "has no room in its queue, or on the broker's disk"
            full = Failure(self.call.link.tool, Kind.UNAVAILABLE, reason, retry_after=1.0)
            return await self._withdraw(full, entry)
        self.was_accepted = self._link_was_accepted = True
        if self._is_wanted:
            self._look_again(None if self.adopted else QUIET)
        return None

    async def _withdraw(self, failure: Failure, entry: Reading) -> Ending | None:
        """Take the link back. With the ledger, only winning its record makes that certain."""
        call, bus = self.call, self._bus
        lost: list[Attempt] = []
        if isinstance(entry.record, Claim):
            lost = entry.record.lost_attempts(call)
            if failure.kind is not Kind.CANCELLED:
                failure = Failure(failure.tool, Kind.TIMEOUT, "lost its worker")
        if not self._may_be_stored:
            ending = (call.failed if bus.connection.is_up else call.given_up)(failure, [])
            if isinstance(ending, Outcome):
                ending.never_ran = not ending.attempts
            return ending
        if call.generation:
            if not (recorded := await self._end(call.failed(failure, lost), entry.revision)):
                return None
            with contextlib.suppress(BrokerError):
                await self._recall(call)
            return recorded
        await self._recall(call)
        return call.failed(failure, lost)

    async def _end(self, ending: Ending, revision: int) -> Ending | None:
        try:
            won = await self._bus.ledger.write(self.call, ending, revision)
        except FullError:
            # Nothing starts after the deadline, and a claim that went silent stays so.
            won = revision > 0 or time.time() >= self.call.deadline
            if not won:
                raise
        self.is_responsible = self.is_responsible or bool(won)
        self._look_at = 0.0
        return ending if won else None

    async def _recall(self, call: Call) -> None:
        """Take the link off the queue, and stop any worker that has it."""
        if not self._bus.connection.is_up:
            raise NotStoredError("the broker is away")
        await self._signal_cancel(call)
        if self._ticket:
            await self._delete(call, self._ticket)

    async def _delete(self, call: Call, ticket: Ticket) -> None:
        await self._bus.queue.delete(call, ticket, self._bus.controls.policy(call.link).concurrency)

    async def _signal_cancel(self, call: Call) -> None:
        # A cancelled call may have been handed over meanwhile.
        for link in (call.link, *(call.later_links if self._interest is Interest.NONE else ())):
            await self._bus.signals.send(tool_scope(link.tool), Cancel(call.key_at(link)))

    def _unknown(self, reason: str) -> Outcome:
        failure = Failure(self.call.link.tool, Kind.OUTCOME_UNKNOWN, reason, safe=False)
        return self.call.given_up(failure, [])

    def _overdue(self) -> Outcome:
        for notice in self._notices:
            if isinstance(notice, Outcome) and (notice.answer or notice.link >= self.call.hop.link):
                return notice
        call, reason = self.call, "gave no answer by the deadline"
        self.is_responsible = True
        if not self._may_be_stored:
            outcome = call.given_up(Failure(call.link.tool, Kind.UNAVAILABLE, BROKER_AWAY), [])
        elif call.is_safe_to_repeat:
            outcome = call.given_up(Failure(call.link.tool, Kind.TIMEOUT, reason), [])
        else:
            outcome = self._unknown(reason)
        outcome.never_ran = not self._may_be_stored
        return outcome
