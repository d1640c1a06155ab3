"""Counts the calls in a mounted server, so that it can be stopped once it is idle."""

import asyncio
import contextlib
import time

from toolbus_workers.sources.mcp.client.upstream import Upstream


class Usage:
    """Each `with` block is one call."""

    def __init__(self) -> None:
        self.calls = 0
        self.idle_since = time.monotonic()

    def __enter__(self) -> None:
        self.calls += 1

    def __exit__(self, *_: object) -> None:
        self.calls -= 1
        self.idle_since = time.monotonic()

    async def stops_if_idle(self, upstream: Upstream, idle_timeout: float) -> bool:
        """Wait until the server's lists change. If it falls idle first, stop it, and say so."""
        while True:
            is_needed = self.calls or upstream.has_work_of_its_own
            left = idle_timeout - (0 if is_needed else time.monotonic() - self.idle_since)
            if left <= 0:
                upstream.peer.close("it was stopped")
                return True
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await upstream.changes.lists_changed.wait()
                return False
