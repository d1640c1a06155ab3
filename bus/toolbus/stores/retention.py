"""Deletes from the ledger and the keys what nobody can use any more.

A bucket has one age for all its records, which must suit an idempotency key. Most calls have none,
and need their records for minutes. Whatever this sweep misses still goes at the bucket's age.
"""

import contextlib
import heapq
import math
import time
from collections.abc import Awaitable, Callable
from datetime import datetime

import msgspec

from toolbus.broker.bucket import Bucket
from toolbus.broker.connection import ApiError, Connection
from toolbus.broker.stream import Stored
from toolbus.model import codec
from toolbus.model.codec import FormatError
from toolbus.model.envelopes import Call, call_codec
from toolbus.model.errors import FullError
from toolbus.model.names import lane_of
from toolbus.model.outcomes import Outcome
from toolbus.model.payload import Payload
from toolbus.stores.cache import entry_codec
from toolbus.stores.keys import Keyed, Keys, keyed_codec
from toolbus.stores.ledger import SMALL, Entry, Ledger
from toolbus.stores.payloads import Payloads
from toolbus.stores.queues.queue import Queue
from toolbus.stores.repeats import awaited_codec

_AT_ONCE = 3000
_MAX_DUE = 100_000
_AGAIN_AFTER = 60.0
_decode_entry = msgspec.json.Decoder(Entry).decode
_Tidy = Callable[[str, Stored, float], Awaitable[float | None]]
"""Gets a key, its record and the time. Gives the time at which to come back, if there is one."""


class _Walk:
    """Visits each record of a bucket once, and again when it is due.

    It makes one request at a time, so the busier the bus is, the less it does.
    """

    def __init__(self, connection: Connection, bucket: Bucket, tidy: _Tidy) -> None:
        self._connection = connection
        self._bucket = bucket
        self._tidy = tidy
        self._begin()

    def _begin(self) -> None:
        self._epoch, self._seen, self._broker_ahead = self._connection.epoch, 0, -math.inf
        self._due: list[tuple[float, int]] = []

    async def go_on(self) -> None:
        stream = self._bucket.stream
        state = await stream.state()
        if self._epoch != self._connection.epoch or state["last_seq"] < self._seen:
            self._begin()
        # Its last write tells a time that the broker's clock has surely reached.
        ahead = datetime.fromisoformat(state["last_ts"]).timestamp() - time.monotonic()
        self._broker_ahead = max(self._broker_ahead, ahead)
        for _ in range(_AT_ONCE):
            # One clock that is ahead must not cost anybody an outcome.
            now = min(time.time(), time.monotonic() + self._broker_ahead)
            if self._due and self._due[0][0] <= now:
                stored = await stream.get_sealed(seq=heapq.heappop(self._due)[1])
            elif self._seen < state["last_seq"]:
                stored = await stream.get_sealed(seq=self._seen + 1, next_by_subj=">")
                self._seen = stored.sequence if stored else state["last_seq"]
            else:
                return
            if stored and (due := await self._visit(stored, now)) and len(self._due) < _MAX_DUE:
                heapq.heappush(self._due, (due, stored.sequence))

    async def _visit(self, stored: Stored, now: float) -> float | None:
        try:
            data = self._bucket.stream.cipher.open(stored.data, stored.subject)
            return await self._tidy(self._bucket.key_of(stored), stored._replace(data=data), now)
        except (FormatError, msgspec.DecodeError, RecursionError):
            return None
        except (FullError, ApiError):
            return now + _AGAIN_AFTER

    async def delete(self, stored: Stored) -> None:
        # A broker that came back empty gives the same number to another record.
        if self._epoch == self._connection.epoch:
            await self._bucket.stream.discard(stored.sequence)


class Retention:
    def __init__(
        self, process: str, ledger: Ledger, keys: Keys, payloads: Payloads, queue: Queue
    ) -> None:
        self._process = process
        self._ledger = ledger
        self._keys = keys
        self._payloads = payloads
        self._queue = queue
        self._endings = _Walk(ledger.connection, ledger.bucket, self._tidy_ending)
        self._pointers = _Walk(ledger.connection, keys.bucket, self._tidy_pointer)
        self._queued_since: dict[str, float] = {}

    async def sweep(self) -> None:
        """It does no harm if several bridges do."""
        self._queued_since.clear()
        await self._endings.go_on()
        await self._pointers.go_on()

    async def _tidy_ending(self, key: str, stored: Stored, now: float) -> float | None:
        entry = _decode_entry(stored.data)
        if not (keep := entry.keep) or entry.format > codec.FORMAT:
            return None
        result = entry.record.answer if isinstance(entry.record, Outcome) else None
        has_result = result and (result.chunks or len(result.json) > SMALL)
        # Where a bridge has died, the ending may be all that says how its call went.
        may_go = keep.bridge == self._process
        if not (has_result or may_go):
            return None
        if now < (due := keep.result if has_result else keep.ending):
            return due
        if await self._keys.find_task(key.rpartition(".")[2]):
            return None
        if result and result.chunks:
            await self._payloads.remove(result)
        elif has_result:
            with contextlib.suppress(FullError):
                bare = msgspec.json.encode(entry.without_result())
                await self._ledger.bucket.swap(key, bare, stored.sequence)
                return None
            may_go = True  # A broker that is full takes no writes, and only deleting frees it.
        if not may_go:
            return None
        if now < keep.ending:
            return keep.ending
        if await self._may_be_queued(key, max(stored.written, keep.result)):
            return now + _AGAIN_AFTER
        await self._endings.delete(stored)
        return None

    async def _may_be_queued(self, key: str, published_by: float) -> bool:
        """A late delivery would not run, but without the ending it would say that it never had."""
        scope = key.partition(".")[0]
        lane = lane_of(scope.partition("/")[2], scope)
        if lane not in self._queued_since:
            info = await (await self._queue.find_stream(lane)).info()
            first = info and info["state"]["messages"] and info["state"]["first_ts"]
            since = datetime.fromisoformat(first).timestamp() if first else math.inf
            self._queued_since[lane] = since
        return self._queued_since[lane] <= published_by

    async def _tidy_pointer(self, key: str, stored: Stored, now: float) -> float | None:
        match key.partition(".")[0]:
            case "repeat":
                due = max((each.expires for each in awaited_codec.decode(stored.data)), default=0)
            case "cache":
                due = entry_codec.decode(stored.data).expires
            case "round":
                keyed = keyed_codec.decode(stored.data)
                if keyed.call.has_key:
                    return await self._drop_arguments(key, stored, keyed, now)
                due = keyed.call.over_at
            case "task":
                return await self._drop_arguments(key, stored, call_codec.decode(stored.data), now)
            case _:
                return None
        if now < due:
            return due
        await self._pointers.delete(stored)
        return None

    async def _drop_arguments(
        self, key: str, stored: Stored, record: Call | Keyed, now: float
    ) -> float | None:
        """Another bridge needs them only to publish the call, or to record its end for us."""
        call = record.call if isinstance(record, Keyed) else record
        if len(call.params.json) <= SMALL or call.bridge != self._process:
            return None
        if now < call.over_at:
            return call.over_at
        if await self._ledger.outcome(call):
            call.params = Payload()
            await self._keys.bucket.swap(key, codec.encode(record), stored.sequence)
        return None
