"""The replays that are under way on any bridge, and stopping those that have not started."""

import contextlib
import time
from dataclasses import dataclass
from enum import StrEnum

from msgspec import Struct

from toolbus.broker.signals import AskBridges
from toolbus.concurrency.bulk_reads import in_batches
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError, Kind
from toolbus.model.outcomes import Failure, Hop, Outcome
from toolbus.stores.ledger import Claim, Ledger
from toolbus.stores.queues.queue import Queue, Ticket
from toolbus.stores.replay_marks import ReplayMark, ReplayMarks
from toolbus_bridge.operations.diagnosis.live_calls import LiveCallFinder

LETTER_DROPPED = "was stopped, because its dead letter was dropped"
DROPPED_ADVICE = "nothing is left to replay"


class ReplayState(StrEnum):
    """A letter with several replays shows the one whose state comes last here."""

    STOPPED = "stopped"
    WAITING = "waiting"
    ENDED = "ended"
    """It ran, or may have, and its bridge has not dealt with the letter."""
    RUNNING = "running"


class Replay(Struct):
    """A replay of a dead letter: its call's id, and the operator who asked for it."""

    call: str
    by: str
    state: ReplayState


def _rank(replay: Replay) -> int:
    return list(ReplayState).index(replay.state)


@dataclass
class Replays:
    _marks: ReplayMarks
    _ledger: Ledger
    _queue: Queue
    _finder: LiveCallFinder

    async def by_letter(self, letter: str = "*") -> dict[str, Replay]:
        marks = await self._marks.find(letter)
        found = zip(marks, await in_batches(self._look, marks), strict=True)
        return {
            mark.letter: replay
            for mark, replay in sorted(found, key=lambda each: _rank(each[1]))
            if replay.state is not ReplayState.STOPPED
        }

    async def stop(self, letter: str) -> Replay | None:
        """Withdraw the letter's replays that wait. Gives the one that has got furthest."""
        replays = [await self._stop(mark) for mark in await self._marks.find(letter)]
        return max(replays, key=_rank, default=None)

    async def _look(self, mark: ReplayMark) -> Replay:
        return Replay(mark.call.id, mark.operator, (await self._locate(mark.call))[1])

    async def _locate(self, call: Call) -> tuple[Call, ReplayState]:
        """The call at its present link, and how that stands."""
        while isinstance(record := (await self._ledger.read_latest(call)).record, Hop):
            call = call.at(record)
        if isinstance(record, Outcome):
            return call, ReplayState.STOPPED if record.never_ran else ReplayState.ENDED
        is_overdue = time.time() > call.deadline
        if isinstance(record, Claim):
            return call, ReplayState.ENDED if is_overdue else ReplayState.RUNNING
        return call, ReplayState.STOPPED if is_overdue else ReplayState.WAITING

    async def _stop(self, mark: ReplayMark) -> Replay:
        call, state = await self._locate(mark.call)
        # The caller still wants a call that it has sent itself, whatever becomes of the letter.
        while state is ReplayState.WAITING and not mark.is_callers_own:
            call.generation = await self._ledger.generation()
            failure = Failure(call.link.tool, Kind.CANCELLED, LETTER_DROPPED, advice=DROPPED_ADVICE)
            # A worker claims the same record before it starts, so only one of us can win.
            if await self._ledger.write(call, call.given_up(failure, [], time.time()), 0):
                with contextlib.suppress(BrokerError):  # It cannot run now, whatever is left.
                    await self._clear_away(call)
                return Replay(call.id, mark.operator, ReplayState.STOPPED)
            call, state = await self._locate(call)
        return Replay(call.id, mark.operator, state)

    async def _clear_away(self, call: Call) -> None:
        """Have its bridge read the ending now, and free its place in the queue."""
        calls = await self._finder.ask_bridges(AskBridges(call_id=call.id, cancel=True))
        if call.id not in calls.live:
            await self._finder.find_unfollowed(calls, call.id)
        if (live := calls.live.get(call.id)) and live.sequence:
            limit = self._finder.link_of(live).policy.concurrency
            await self._queue.delete(call, Ticket(live.sequence, epoch=-1), limit)
