"""The whole of results that were cut to `max_result`, kept for their callers to read in pages.

Each is text in compressed chunks of equally many characters, so a page costs a chunk or two. They
are in the bucket of payloads, under keys that its sweep removes in time, also in older bridges.
"""

import asyncio
import contextlib
import hashlib
import math
import re
import time
from collections.abc import AsyncGenerator
from typing import NamedTuple
from weakref import WeakValueDictionary

import zstandard

from toolbus.broker.bucket import Bucket
from toolbus.broker.connection import Connection, persist
from toolbus.broker.transport.pacing import rank_of
from toolbus.model import codec
from toolbus.model.codec import Codec, Record
from toolbus.model.envelopes import Link
from toolbus.model.errors import BrokerError
from toolbus.model.names import RESULT_READER, caller_token
from toolbus.stores.disk import Disk
from toolbus.stores.disk_usage import WARNS_AT
from toolbus.stores.payloads import PayloadGoneError

KEEP = 3600.0
MOST_FOR_A_CALLER = 500
"""Beyond this many, its oldest results of reads give way."""
HANDLE = re.compile(r"[0-9a-f]{16}")
_LONGEST_CHUNK = 100_000
_FRAME = 300
"""About what the broker stores around a chunk."""


class KeptResult(Record):
    """It is stored after its chunks, so a result that has one is complete."""

    links: tuple[Link, ...]
    """The tool that was called, and the one that served. Its reader needs the right to both."""
    limit: int
    """The `max_result` that it was cut to."""
    length: int
    chunk_length: int
    """These two are in characters."""
    hooks: str = ""
    """The digest of the hooks under which it was made. Under any others it cannot be read."""


kept_codec: Codec[KeptResult] = Codec(KeptResult)


class Chunks:
    """Takes text piece by piece, and holds it only compressed. No I/O."""

    def __init__(self, chunk_length: int) -> None:
        self.chunk_length = chunk_length
        self.length = 0
        self.packed: list[bytes] = []
        self.digest = hashlib.sha256()
        self._unpacked: list[str] = []
        self._compress = zstandard.ZstdCompressor(level=1).compress

    def write(self, text: str) -> None:
        while text:
            room = self.chunk_length - self.length % self.chunk_length
            piece, text = text[:room], text[room:]
            self._unpacked.append(piece)
            self.length += len(piece)
            if len(piece) == room:
                self.finish()

    def finish(self) -> None:
        if self._unpacked:
            data, self._unpacked = "".join(self._unpacked).encode(), []
            self.digest.update(data)
            # What zstandard gives still has the memory for the worst case, so it is copied.
            self.packed.append(bytes(memoryview(self._compress(data))))


class Place(NamedTuple):
    """What a result's keys say of it. So one listing tells what a caller holds."""

    caller: str
    stored: int
    """In milliseconds."""
    is_write: int
    size: int
    expires: int
    handle: str

    @classmethod
    def of(cls, key: str) -> "Place":
        _, caller, stored, is_write, size, expires, handle, _ = key.split(".")
        return cls(caller, int(stored), int(is_write), int(size), int(expires), handle)

    def key(self, last: object) -> str:
        return ".".join(map(str, ("results", *self, last)))


class KeptResults:
    """Methods can raise BrokerError."""

    def __init__(self, connection: Connection, bucket: Bucket, disk: Disk) -> None:
        self._connection = connection
        self._bucket = bucket
        self._disk = disk
        self._turns = WeakValueDictionary[str, asyncio.Lock]()

    def new_chunks(self) -> Chunks:
        # A character has up to four bytes, and a chunk must fit into a message.
        return Chunks(min(_LONGEST_CHUNK, self._connection.max_size // 5))

    def handle_for(self, chunks: Chunks, kept: KeptResult) -> str:
        """The same for equal results on every bridge, so a repeat or a poll stores nothing."""
        digest = chunks.digest.copy()
        digest.update(codec.encode([kept.limit, kept.hooks, [link.tool for link in kept.links]]))
        return self._bucket.stream.cipher.blind(digest.hexdigest())[:16]

    async def keep(
        self, caller: str, handle: str, chunks: Chunks, kept: KeptResult, is_write: bool
    ) -> bool:
        """False if there is no room for it. It tries until it is cancelled."""
        parts = [*enumerate(chunks.packed), ("index", codec.encode(kept))]
        size = sum(len(data) + _FRAME for _, data in parts)
        # One at a time, or each of a caller's results would count on the same room.
        async with self._turns.setdefault(caller, asyncio.Lock()):
            held = await persist(lambda: self._places(caller))
            fresh = [e for e in held if e.handle == handle and e.expires > time.time() + KEEP / 2]
            if await persist(lambda: self._first_complete(fresh)):
                return True
            if not await self._make_room(caller, held, size):
                return False
            now, token = time.time(), caller_token(caller)
            place = Place(token, int(now * 1000), int(is_write), size, int(now + KEEP), handle)
            self._disk.add("payloads", size, (RESULT_READER, caller))
            try:
                for last, data in parts:
                    await self._put(place.key(last), data, rank_of(size))
            except BaseException:
                self._connection.background.spawn(self._remove(caller, place))
                raise
        return True

    async def find(self, caller: str, handle: str) -> tuple[Place, KeptResult] | None:
        if not HANDLE.fullmatch(handle):
            return None
        return await self._first_complete((await self._places(caller, handle))[::-1])

    async def read(self, place: Place, kept: KeptResult, offset: int) -> AsyncGenerator[str]:
        """The text from `offset` on, fetched as it is asked for. Raises PayloadGoneError."""
        window = self._connection.pacing.chunks_in
        count = math.ceil(kept.length / kept.chunk_length)
        for number in range(offset // kept.chunk_length, count):
            async with window.carrying(place.size // count, rank_of(place.size)) as moved:
                stored = await self._bucket.get(place.key(number))
                # The replica that answered may be behind.
                stored = stored or await self._bucket.get_latest(place.key(number))
                moved.size = len(stored.data) if stored else 0
            if not stored:
                raise PayloadGoneError
            text = zstandard.decompress(stored.data).decode()
            yield text[max(0, offset - number * kept.chunk_length) :]

    async def _places(self, caller: str, handle: str = "*") -> list[Place]:
        """Those that have not expired, the oldest first."""
        keys = await self._bucket.keys(f"results.{caller_token(caller)}.*.*.*.*.{handle}.0")
        return sorted(each for each in map(Place.of, keys) if each.expires > time.time())

    async def _first_complete(self, places: list[Place]) -> tuple[Place, KeptResult] | None:
        for place in places:
            if kept := (await self._bucket.read_latest(place.key("index"), kept_codec))[0]:
                return place, kept
        return None

    async def _make_room(self, caller: str, held: list[Place], size: int) -> bool:
        """A caller must leave as much as it takes. A read can be made again, so those give way."""
        own = size + sum(each.size for each in held)
        if own + size > self._spare():
            await self._disk.read()  # Room may have returned.
        short, leaving = own + size - self._spare(), list[Place]()
        for place in (each for each in held if not each.is_write):
            if short > 0 or len(held) - len(leaving) >= MOST_FOR_A_CALLER:
                leaving.append(place)
                short -= 2 * place.size  # The caller has that much less, and the store more.
        if short > 0:
            return False
        for place in leaving:
            await self._remove(caller, place)
        return True

    def _spare(self) -> float:
        """The room until the store would count as filling. All beyond that is left for calls."""
        usage = self._disk.usage["payloads"]
        if usage.budget == math.inf:
            return usage.free
        return usage.free + usage.passing - (1 - WARNS_AT) * usage.budget

    async def _put(self, key: str, data: bytes, rank: float) -> None:
        async def put() -> None:
            async with self._connection.pacing.chunks_out.carrying(len(data), rank):
                await self._bucket.put(key, data)

        await persist(put)

    async def _remove(self, caller: str, place: Place) -> None:
        with contextlib.suppress(BrokerError):  # The sweep finds what this leaves.
            await self._bucket.remove(place.key("*"))
            self._disk.add("payloads", -place.size, (RESULT_READER, caller))
