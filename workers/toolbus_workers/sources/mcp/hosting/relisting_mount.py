"""A mount that reads its server's lists again after writes.

Over the newer protocol's HTTP, the SDK drops `ctx.session.send_tool_list_changed()`. A client could
still call a tool that was added that way, but a bridge knows only the tools that a worker has seen.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.source import Outlet
from toolbus_workers.sources.mcp.client.upstream import Upstream
from toolbus_workers.sources.mcp.mount import Mount

_PAUSE = 2.0


class RelistingMount(Mount):
    async def run(self, outlet: Outlet) -> None:
        self._has_written = asyncio.Event()
        relisting = asyncio.create_task(self._relist_after_writes())
        try:
            await super().run(outlet)
        finally:
            relisting.cancel()

    async def _relist_after_writes(self) -> None:
        while await self._has_written.wait():
            self._has_written.clear()
            await self._relist()
            await asyncio.sleep(_PAUSE)

    @contextlib.asynccontextmanager
    async def _use(self, attempt: RunningAttempt) -> AsyncIterator[Upstream]:
        async with super()._use(attempt) as upstream:
            yield upstream
        if attempt.definitions.is_write:
            self._has_written.set()
