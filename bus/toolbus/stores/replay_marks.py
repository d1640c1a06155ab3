"""Which calls replay which dead letters, so that any bridge can show a replay or stop it."""

import contextlib
import time

from toolbus.broker.bucket import Bucket
from toolbus.concurrency.bulk_reads import in_batches
from toolbus.model import codec
from toolbus.model.codec import Codec, Record
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError
from toolbus.model.payload import Payload

_PREFIX = "letters.replay"


class ReplayMark(Record):
    letter: str
    operator: str
    call: Call
    """Only what leads to its records in the ledger, since this bucket is not encrypted."""
    is_callers_own: bool = False
    """The caller has sent the call again itself, and the replay only follows that."""


mark_codec: Codec[ReplayMark] = Codec(ReplayMark)


class ReplayMarks:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket

    async def add(self, letter: str, operator: str, call: Call) -> int:
        """Gives the number with which to `remove` the mark."""
        bare = Call(
            call.id, call.tool, call.links, call.hop, Payload(), call.deadline, call.bridge, ""
        )
        bare.kept = call.kept
        mark = codec.encode(ReplayMark(letter, operator, bare, call.replay_of != letter))
        return await self._bucket.put(f"{_PREFIX}.{letter}.{call.id}", mark)

    async def remove(self, sequence: int) -> None:
        with contextlib.suppress(BrokerError):  # A later `find` removes what this leaves.
            await self._bucket.stream.discard(sequence)

    async def find(self, letter: str = "*") -> list[ReplayMark]:
        """A mark outlives a bridge that dies, so its call may have ended."""
        keys = await self._bucket.keys(f"{_PREFIX}.{letter}.*")
        marks = []
        for stored in filter(None, await in_batches(self._bucket.get_latest, keys)):
            if time.time() < (mark := mark_codec.decode(stored.data)).call.over_at:
                marks.append(mark)
            else:
                await self.remove(stored.sequence)
        return marks
