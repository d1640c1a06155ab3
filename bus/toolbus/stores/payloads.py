"""Arguments and results that are too large for one message, stored in chunks.

A key holds the time after which nobody needs it, so a sweep also finds the chunks of a put that
was interrupted. NATS's object store has no such time, and each read from it creates a consumer.
"""

import asyncio
import contextlib
import io
import re
import secrets
import time
from functools import partial

import msgspec

from toolbus.broker.bucket import Bucket
from toolbus.broker.connection import RETRY_PAUSE, Connection, persist
from toolbus.model.envelopes import Payload
from toolbus.model.errors import DeniedError
from toolbus.model.names import tool_scope

_CHUNK = 512 * 1024
_KEY = re.compile(r"(?:[\w=/~-]+\.)+(?P<expiry>\d{1,12})\.[0-9a-f]+", re.ASCII)
"""A key can come from a worker, and a wildcard in it would reach the chunks of other tools."""


class PayloadGoneError(Exception):
    """The chunks have expired, or the broker has lost them."""


class Payloads:
    def __init__(self, connection: Connection, bucket: Bucket) -> None:
        self._connection = connection
        self._bucket = bucket

    @property
    def inline_limit(self) -> int:
        """Half a message at most. The rest is room for the envelope."""
        return min(_CHUNK, self._connection.max_size // 2)

    async def pack(self, json: bytes, tool: str | None, keep_until: float, by: float) -> Payload:
        """Make `json` fit into a message, trying until the time `by`."""
        size = self.inline_limit
        if len(json) <= size:
            return Payload(msgspec.Raw(json))
        # What belongs to no tool is out of every confined worker's reach.
        scope = "bridges" if tool is None else tool_scope(tool)
        key = f"{scope}.{int(keep_until) + 1}.{secrets.token_hex(8)}"
        starts = range(0, len(json), size)
        for number, start in enumerate(starts):
            chunk = json[start : start + size]
            await persist(partial(self._bucket.put, f"{key}.{number}", chunk), by)
        return Payload(key=key, chunks=len(starts))

    def size_of(self, payload: Payload) -> int:
        """At most how many bytes `unpack` gives."""
        return payload.chunks * self.inline_limit or len(payload.json)

    async def unpack(self, payload: Payload, by: float) -> bytes:
        if not payload.key:
            return bytes(payload.json)
        if not _KEY.fullmatch(payload.key):
            raise PayloadGoneError
        whole = io.BytesIO()  # Unlike a join, it never holds the bytes twice.
        try:
            for number in range(payload.chunks):
                whole.write(await self._chunk(f"{payload.key}.{number}", by))
        except DeniedError:
            raise PayloadGoneError from None
        return whole.getvalue()

    async def copy_for(self, tool: str, payload: Payload, keep_until: float) -> Payload:
        """The payload, stored where workers that are confined to `tool` can read it."""
        if payload.key and not payload.key.startswith(f"{tool_scope(tool)}."):
            with contextlib.suppress(PayloadGoneError):
                return await self.pack(await self.unpack(payload, by=0), tool, keep_until, by=0)
        return payload

    async def _chunk(self, key: str, by: float) -> bytes:
        # The replica that answers may be a moment behind.
        for _ in range(5):
            if stored := await persist(partial(self._bucket.get, key), by):
                return stored.data
            await asyncio.sleep(RETRY_PAUSE)
        raise PayloadGoneError

    async def remove(self, payload: Payload) -> None:
        if _KEY.fullmatch(payload.key):
            await self._bucket.remove(f"{payload.key}.*")

    async def sweep(self) -> None:
        for key in {chunk.rpartition(".")[0] for chunk in await self._bucket.keys()}:
            if (match := _KEY.fullmatch(key)) and int(match["expiry"]) < time.time():
                await self.remove(Payload(key=key))
