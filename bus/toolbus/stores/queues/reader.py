"""Looking into the queues without taking anything from them."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import NamedTuple

from toolbus.broker.connection import Connection
from toolbus.broker.subjects import Subjects
from toolbus.model.codec import FormatError
from toolbus.model.envelopes import Call, call_codec
from toolbus.stores.queues.queue import Queue, Ticket


@dataclass
class QueueState:
    lane: str
    queue: str
    stored: int = 0
    parked: int = 0
    """Of those that are stored."""
    queued: int = 0
    """Those that no worker has taken, parked or not."""
    in_progress: int = 0
    queued_since: float = 0.0
    """When the first queued call came, if that is known."""
    acked: int = 0
    """Up to this sequence number, what is still stored is left over from a crash."""

    @property
    def tool(self) -> str:
        return self.queue.partition(".")[0].replace("=", ".")


class Queued(NamedTuple):
    call: Call
    ticket: Ticket


class QueueReader:
    def __init__(self, connection: Connection, subjects: Subjects, queue: Queue) -> None:
        self._connection = connection
        self._subjects = subjects
        self._queue = queue

    async def occupied(self) -> list[QueueState]:
        """The queues that hold anything, as yet unmeasured."""

        found = await asyncio.gather(*(each.counts(">") for each in await self._queue.streams()))
        states: dict[tuple[str, str], QueueState] = {}
        for subject, stored in (each for counts in found for each in counts.items()):
            state = states.setdefault(key := self._subjects.queue_in(subject), QueueState(*key))
            state.stored += stored
            state.parked += stored if self._subjects.parked_by(subject) else 0
        return list(states.values())

    async def measure(self, state: QueueState) -> QueueState:
        delivered = 0
        state.queued = in_queue = state.stored - state.parked
        if info := await self._queue.describe(state.lane, state.queue):
            delivered = info["delivered"]["stream_seq"]
            state.in_progress = min(info["num_ack_pending"], in_queue)
            state.queued = min(info["num_pending"], in_queue - state.in_progress)
            state.acked = info["ack_floor"]["stream_seq"] if state.in_progress else delivered
        parked = self._subjects.parked(state.queue, state.lane, "*", "*")
        firsts = (
            state.queued and await self.first_from(state, delivered + 1),
            state.parked and await self.first_from(state, 1, parked),
        )
        state.queued_since = min((each.call.hop.entered for each in firsts if each), default=0.0)
        state.queued += state.parked
        return state

    async def first_from(
        self, state: QueueState, sequence: int, subject: str = ""
    ) -> Queued | None:
        """The queue's first call at this sequence number or later, unless it cannot be read."""
        stream, epoch = await self._queue.find_stream(state.lane), self._connection.epoch
        subject = subject or self._subjects.calls(state.queue, state.lane)
        with contextlib.suppress(FormatError):
            if stored := await stream.get(seq=sequence, next_by_subj=subject):
                return Queued(call_codec.decode(stored.data), Ticket(stored.sequence, epoch))
        return None

    async def seek(self, state: QueueState, moment: float) -> int:
        """About the sequence number from which calls came at `moment` or later."""
        stream = await self._queue.find_stream(state.lane)
        low, high = state.acked + 1, (await stream.sequences()).stop
        while low < high:
            found = await self.first_from(state, middle := (low + high) // 2)
            if found and found.call.hop.entered < moment:
                low = found.ticket.sequence + 1
            else:
                high = middle
        return low
