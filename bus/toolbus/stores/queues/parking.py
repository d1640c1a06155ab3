"""Calls that wait behind a queue, for their bridge to give them a turn.

They are in the queue's stream, on a subject for each caller and bridge that no consumer takes.
"""

import contextlib
from collections.abc import AsyncIterator, Container
from dataclasses import dataclass

from toolbus.broker.connection import Connection
from toolbus.broker.subjects import Subjects
from toolbus.model.codec import FormatError
from toolbus.model.envelopes import call_codec
from toolbus.stores.queues.queue import Queue, Ticket
from toolbus.stores.queues.reader import Queued


@dataclass
class Parking:
    _connection: Connection
    _subjects: Subjects
    _queue: Queue

    async def subjects_of_others(self, bridges: Container[str]) -> dict[str, int]:
        """Those that hold calls which none of these bridges has parked, and how many."""
        return {
            subject: count
            for stream in await self._queue.streams()
            for subject, count in (await stream.counts(">")).items()
            if (bridge := self._subjects.parked_by(subject)) and bridge not in bridges
        }

    async def calls_on(self, subjects: set[str]) -> AsyncIterator[Queued]:
        lanes = {self._subjects.queue_in(subject)[0] for subject in subjects}
        streams = [await self._queue.find_stream(lane) for lane in lanes]
        for stream in {each.name: each for each in streams}.values():
            epoch, sequence = self._connection.epoch, 0
            # Asked by subject, 2.9 can miss a message. So this walks the stream.
            while stored := await stream.get_sealed(seq=sequence + 1, next_by_subj=">"):
                sequence = stored.sequence
                if stored.subject in subjects:
                    with contextlib.suppress(FormatError):
                        call = call_codec.decode(stream.cipher.open(stored.data, stored.subject))
                        yield Queued(call, Ticket(sequence, epoch, is_parked=True))
