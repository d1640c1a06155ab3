"""Who still calls the tool versions that are being retired, counted across all bridges."""

import asyncio
import time
from functools import partial

from msgspec.structs import replace

from toolbus.broker.bucket import Bucket
from toolbus.concurrency.background import every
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
        await every(_STORE_EVERY, self._store, BrokerError)

    async def _store(self) -> None:
        async with self._storing:
            for key, seen in list(self._unstored.items()):
                calls = seen.calls
                await self._bucket.update(key, partial(_added, seen, calls))
                seen.calls -= calls
                if not seen.calls:
                    del self._unstored[key]


def _added(seen: RetiringCaller, calls: int, stored: bytes | None) -> RetiringCaller:
    before = replace(seen, calls=0) if stored is None else _callers.decode(stored)
    return replace(seen, calls=before.calls + calls, last=max(seen.last, before.last))
