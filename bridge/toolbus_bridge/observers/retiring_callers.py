"""Who still calls the tool versions that are being retired, counted across all bridges."""

import asyncio
import contextlib
import time

from toolbus.broker.bucket import Bucket
from toolbus.model import codec
from toolbus.model.codec import Codec, Record
from toolbus.model.errors import BrokerError
from toolbus.model.names import caller_token, versioned
from toolbus_bridge.model.events import (
    Events,
    RetiringToolCalled,
)

_STORE_EVERY = 1.0


class RetiringCaller(Record):
    tool: str
    version: str
    caller: str
    calls: int = 0
    last: float = 0.0


_callers: Codec[RetiringCaller] = Codec(RetiringCaller)


class RetiringCallers:
    def __init__(self, events: Events, bucket: Bucket) -> None:
        self._bucket = bucket
        self._unstored: dict[str, RetiringCaller] = {}
        self._storing = asyncio.Lock()
        events.on(RetiringToolCalled, self._note)

    def _note(self, called: RetiringToolCalled) -> None:
        caller, link = called.caller, called.link
        key = f"{versioned(link.tool, link.version)}.{caller_token(caller)}"
        seen = self._unstored.setdefault(key, RetiringCaller(link.tool, link.version, caller))
        seen.calls, seen.last = seen.calls + 1, time.time()

    async def all(self) -> list[RetiringCaller]:
        """The latest to call comes first."""
        await self._store()
        found = [await self._bucket.get_latest(key) for key in await self._bucket.keys()]
        known = (_callers.decode(each.data) for each in found if each)
        return sorted(known, key=lambda each: -each.last)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_STORE_EVERY)
            with contextlib.suppress(BrokerError):
                await self._store()

    async def _store(self) -> None:
        async with self._storing:
            for key, seen in list(self._unstored.items()):
                calls = seen.calls
                await self._add(key, seen, calls)
                seen.calls -= calls
                if not seen.calls:
                    del self._unstored[key]

    async def _add(self, key: str, seen: RetiringCaller, calls: int) -> None:
        while True:
            total = RetiringCaller(seen.tool, seen.version, seen.caller, calls, seen.last)
            if stored := await self._bucket.get_latest(key):
                before = _callers.decode(stored.data)
                total.calls, total.last = calls + before.calls, max(seen.last, before.last)
            if await self._bucket.swap(key, codec.encode(total), stored.sequence if stored else 0):
                return
