"""Follows the catalog: one snapshot, then only its changes, for as long as none can be missing."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from toolbus.broker.bucket import Bucket, Change
from toolbus.broker.connection import Connection
from toolbus.model.errors import BrokerError

log = logging.getLogger(__name__)

CHECK_EVERY = 30.0
BLIND_AFTER = 3.5
"""A bridge's own heartbeat comes back every second, so a longer silence is the watch's fault."""


@contextlib.asynccontextmanager
async def until_reconnect(connection: Connection, seconds: float) -> AsyncIterator[asyncio.Timeout]:
    """A timeout that a reconnect also sets off, since a watch may have missed changes by then."""
    async with asyncio.timeout(seconds) as limit:

        def start_over() -> None:
            if not limit.expired():
                limit.reschedule(0)

        connection.on_reconnect.append(start_over)
        try:
            yield limit
        finally:
            connection.on_reconnect.remove(start_over)


@dataclass
class Feed:
    _bucket: Bucket
    _connection: Connection
    _on_change: Callable[[Change], None]
    _on_complete: Callable[[], Awaitable[None]]
    """Runs after each snapshot, and each check that finds nothing missing."""
    is_in_snapshot: bool = True

    async def follow(self) -> None:
        while True:
            try:
                await self._watch()
            except (BrokerError, TimeoutError):
                await asyncio.sleep(0.2)
            except Exception:
                log.exception("Could not follow the catalog; trying again.")
                await asyncio.sleep(5)

    async def _watch(self) -> None:
        """Returns when a new snapshot is needed."""
        connection, loop = self._connection, asyncio.get_running_loop()
        check_at, epoch = time.monotonic() + CHECK_EVERY, connection.epoch
        seen: set[str] | None = set()
        revision, has_gap, self.is_in_snapshot = 0, False, True
        async with until_reconnect(connection, BLIND_AFTER) as blind, self._bucket.watch() as feed:
            async for change in feed:
                if blind.expired():  # A change that came at that moment can swallow the timeout.
                    return
                blind.reschedule(loop.time() + BLIND_AFTER)
                if change is None:
                    await self._on_complete()
                    self.is_in_snapshot = False
                    continue
                # Revisions count all the bucket's writes, so a missed one leaves a gap.
                has_gap |= not self.is_in_snapshot and change.revision != revision + 1
                revision = change.revision
                if seen is not None:
                    seen.add(change.key)
                self._on_change(change)
                if epoch != connection.epoch:
                    return
                if time.monotonic() > check_at and not self.is_in_snapshot:
                    if has_gap or (seen and not seen.issuperset(await self._bucket.keys())):
                        return
                    # The snapshot was whole, so from now on gaps tell all.
                    seen, check_at = None, time.monotonic() + CHECK_EVERY
                    await self._on_complete()
