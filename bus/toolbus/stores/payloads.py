"""Arguments and results that are too large for one message, stored in chunks.

A key holds the time after which nobody needs it, so a sweep also finds the chunks of a put that
was interrupted. NATS's object store has no such time, and each read from it creates a consumer.
"""

import asyncio
import contextlib
import io
import math
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Hashable
from functools import partial

import msgspec

from toolbus.broker.bucket import Bucket
from toolbus.broker.connection import RETRY_PAUSE, Connection, persist
from toolbus.broker.stream import Stored
from toolbus.broker.transport.pacing import BULK, PIECE, rank_of
from toolbus.model.errors import BrokerError, DeniedError, FullError, Kind
from toolbus.model.names import tool_scope
from toolbus.model.outcomes import Failure
from toolbus.model.payload import Payload
from toolbus.model.recent import Recent

_CHUNK = 512 * 1024
_KEY = re.compile(r"(?:[\w=/~-]+\.)+(?P<expiry>\d{1,12})\.[0-9a-f]+", re.ASCII)
"""A key can come from a worker, and a wildcard in it would reach the chunks of other tools."""


class PayloadGoneError(Exception):
    """The chunks have expired, or the broker has lost them."""


def too_slow(tool: str) -> Failure:
    # It counts as shed, since a dead letter would carry the arguments over the same network.
    reason = "could not be sent its arguments in the time that the call had"
    return Failure(tool, Kind.UNAVAILABLE, reason, retry_after=5.0, shed=True)


class Payloads:
    def __init__(self, connection: Connection, bucket: Bucket) -> None:
        self._connection = connection
        self._bucket = bucket
        self._places: Recent[tuple[int, str], list[int]] = Recent(1024)
        """The sequence numbers of recent chunks, by epoch and key. They spare a search."""

    @property
    def inline_limit(self) -> int:
        """Half a message at most. The rest is room for the envelope."""
        return min(_CHUNK, self._connection.max_size // 2)

    async def pack(
        self,
        json: bytes,
        tool: str | None,
        keep_until: float,
        by: float,
        toward: tuple[Hashable, str] | None = None,
        inline: int = _CHUNK,
        is_parked: bool = False,
    ) -> Payload:
        """Make `json` fit into a message, and into `inline` bytes, trying until the time `by`.

        `toward` names who will get the message, and its call. A receiver that is behind with large
        messages gets small chunks instead, which it fetches at its own pace. So does that of a
        parked call, whose message is sent a second time when its turn comes.
        """
        if len(json) > min(self.inline_limit, inline):
            return await self._store(json, self.inline_limit, tool, keep_until, by)
        may_push = self._connection.pacing.may_push
        if toward and len(json) > BULK and (is_parked or not await may_push(*toward, len(json))):
            with contextlib.suppress(FullError):
                return await self._store(json, PIECE, tool, keep_until, by)
        return Payload(msgspec.Raw(json))

    async def _store(
        self, json: bytes, largest: int, tool: str | None, keep_until: float, by: float
    ) -> Payload:
        # What belongs to no tool is out of every confined worker's reach.
        scope = "bridges" if tool is None else tool_scope(tool)
        key = f"{scope}.{int(keep_until) + 1}.{secrets.token_hex(8)}"
        epoch, rest, places = self._connection.epoch, memoryview(json), list[int]()
        rank = rank_of(len(json))
        try:
            while rest:
                place, size = await self._put(f"{key}.{len(places)}", rest[:largest], rank, by)
                places.append(place)
                rest = rest[size:]
        except FullError:
            # Half a payload would take up the last of the room for as long as a whole one.
            if places and not self._connection.group:
                with contextlib.suppress(BrokerError):
                    await self.remove(Payload(key=key))
            raise
        self._places.put((epoch, key), places)
        return Payload(key=key, chunks=len(places), size=len(json))

    async def _put(self, key: str, data: memoryview, rank: float, by: float) -> tuple[int, int]:
        """Store as much of `data` as suits the network. Gives the sequence number and the size."""
        window, chunk = self._connection.pacing.chunks_out, b""

        async def put() -> int:
            nonlocal chunk
            async with window.carrying(len(chunk) or min(len(data), window.size), rank) as moved:
                # Every try sends the same bytes, since an earlier one may yet arrive after it.
                chunk = chunk or bytes(data[: min(moved.size, window.size)])
                moved.size = len(chunk)
                return await self._bucket.put(key, chunk)

        return await persist(put, by), len(chunk)

    def size_of(self, payload: Payload) -> int:
        """At most how many bytes `unpack` gives."""
        return payload.size or payload.chunks * self.inline_limit or len(payload.json)

    async def unpack(self, payload: Payload, by: float) -> bytes:
        if not payload.key:
            return bytes(payload.json)
        if not _KEY.fullmatch(payload.key):
            raise PayloadGoneError
        epoch, places, most = self._connection.epoch, [], payload.size or math.inf
        rank = rank_of(self.size_of(payload))
        whole = io.BytesIO()  # Unlike a join, it never holds the bytes twice.
        try:
            for number in range(payload.chunks):
                expected = payload.size // payload.chunks or _CHUNK
                chunk = await self._chunk(f"{payload.key}.{number}", expected, rank, by)
                whole.write(chunk.data)
                places.append(chunk.sequence)
                if whole.tell() > most:  # Its sender's word decided how much memory it gets.
                    raise PayloadGoneError
        except DeniedError:
            raise PayloadGoneError from None
        self._places.put((epoch, payload.key), places)
        return whole.getvalue()

    async def copy_for(self, tool: str, payload: Payload, keep_until: float) -> Payload:
        """The payload, stored where workers that are confined to `tool` can read it."""
        if payload.key and not payload.key.startswith(f"{tool_scope(tool)}."):
            with contextlib.suppress(PayloadGoneError):
                return await self.pack(await self.unpack(payload, by=0), tool, keep_until, by=0)
        return payload

    async def _chunk(self, key: str, expected: int, rank: float, by: float) -> Stored:
        # The replica that answers may be a moment behind, or after a partition far behind. So the
        # last try asks the leader, which a confined worker may not.
        last = self._bucket.get if self._connection.group else self._bucket.get_latest
        for get in (*[self._bucket.get] * 4, last):
            if stored := await persist(partial(self._get, partial(get, key), expected, rank), by):
                return stored
            await asyncio.sleep(RETRY_PAUSE)
        raise PayloadGoneError

    async def _get(
        self, get: Callable[[], Awaitable[Stored | None]], expected: int, rank: float
    ) -> Stored | None:
        """Only a try holds the window, or a patient reader would keep others past their time."""
        async with self._connection.pacing.chunks_in.carrying(expected, rank) as moved:
            stored = await get()
            moved.size = len(stored.data) if stored else 0
            return stored

    async def remove(self, payload: Payload) -> None:
        if places := self._places.pop((self._connection.epoch, payload.key), None):
            await asyncio.gather(*map(self._bucket.stream.discard, places))
        elif _KEY.fullmatch(payload.key):
            await self._bucket.remove(f"{payload.key}.*")

    async def sweep(self) -> None:
        for key in {chunk.rpartition(".")[0] for chunk in await self._bucket.keys()}:
            if (match := _KEY.fullmatch(key)) and int(match["expiry"]) < time.time():
                await self.remove(Payload(key=key))
