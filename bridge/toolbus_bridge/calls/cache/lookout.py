"""One bridge's view of one record of the cache, which all its equal requests share."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator

from toolbus.model.codec import FormatError
from toolbus.model.errors import BrokerError
from toolbus.stores.cache import Cache, CacheEntry

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25


class Lookout:
    def __init__(self, cache: Cache, key: str) -> None:
        self._cache, self.key = cache, key
        self.turn = asyncio.Lock()
        """Hold it to read or to write, so that each request builds on what the last one found."""
        self._entry: CacheEntry | None = None
        self._revision = 0
        self._asked_at = self._failed_at = self._woken_at = -math.inf
        self._pause = _FIRST_PAUSE
        self._woken = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    async def read(self, since: float) -> CacheEntry | None:
        """The record as it was at that time or later. Raises BrokerError."""
        if self._failed_at >= since:
            raise BrokerError("the cache has just failed")  # Or each would time out in turn.
        if self._asked_at < max(since, self._woken_at):
            asked_at = time.monotonic()
            with self._noting_failure():
                self._entry, self._revision = await self._cache.read(self.key)
            self._asked_at = asked_at
        return self._entry

    async def replace(self, entry: CacheEntry) -> bool:
        """False if the record is no longer what `read` gave. Raises BrokerError."""
        self._asked_at, asked_at = -math.inf, time.monotonic()
        with self._noting_failure():
            revision = await self._cache.write(self.key, entry, self._revision)
        if revision:
            self._entry, self._revision, self._asked_at = entry, revision, asked_at
        return bool(revision)

    async def wait(self) -> None:
        """Until the record may have changed. A run on another bridge says nothing when it ends."""
        if self._woken_at > self._asked_at:
            return
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(self._pause, self.wake)
            self._pause = min(1.5 * self._pause, _LONGEST_PAUSE)
        await self._woken.wait()

    def wake(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._woken.set()
        self._woken, self._woken_at, self._timer = asyncio.Event(), time.monotonic(), None

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (BrokerError, FormatError) as error:
            self._failed_at = time.monotonic()
            raise BrokerError(str(error)) from None
