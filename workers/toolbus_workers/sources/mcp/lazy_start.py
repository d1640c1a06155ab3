"""When a lazy mount's server has to run, and how calls wait for it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager

from toolbus.model.envelopes import Call
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.tool import UnavailableError
from toolbus_workers.sources.mcp.client.upstream import Upstream
from toolbus_workers.sources.mcp.instance_picker import (
    TOO_SLOW_TO_START,
    InstancePicker,
    could_not_start,
)
from toolbus_workers.sources.mcp.instances import Usage


class LazyStart:
    def __init__(self, idle_timeout: float, picker: InstancePicker) -> None:
        self._idle_timeout = idle_timeout
        self._picker = picker
        self._usage = Usage()
        self._is_wanted = asyncio.Event()
        self.versions: dict[str, str] = {}
        """Of the tools that the server had when it last listed them."""

    def wake(self) -> None:
        """Have the server started, or else begin its idle time anew."""
        self._usage.idle_since = time.monotonic()
        self._is_wanted.set()

    async def until_woken(self) -> None:
        await self._is_wanted.wait()

    async def stops_if_idle(self, upstream: Upstream) -> bool:
        if has_stopped := await self._usage.stops_if_idle(upstream, self._idle_timeout):
            # Nothing is awaited since the count of calls, so a later call gets the next start.
            self._is_wanted.clear()
        return has_stopped

    @contextlib.asynccontextmanager
    async def awake(self, call: Call) -> AsyncIterator[str | None]:
        """The server runs, and is not stopped during the block. Gives the tool's version there."""
        with self._usage:
            await self._until_running(call)
            yield self.versions.get(call.link.tool)

    @contextlib.asynccontextmanager
    async def around(
        self, use: AbstractAsyncContextManager[Upstream], attempt: RunningAttempt
    ) -> AsyncIterator[Upstream]:
        """The same around an attempt's `use`. It counts as started only once the server has."""
        with self._usage:
            with attempt.not_started():
                await self._until_running(attempt.call)
            # The worker's steps may have checked the definition of an earlier process.
            if attempt.definitions.breaks_pin or attempt.definitions.now() is None:
                raise UnavailableError("no longer has the definition that was listed")
            async with use as upstream:
                yield upstream

    async def _until_running(self, call: Call) -> None:
        self.wake()
        now = time.time()
        try:
            while not self._picker.running_primary():
                async with asyncio.timeout(call.start_by(now) - time.time()):
                    if failure := await self._picker.next_start():
                        raise could_not_start(failure)
        except TimeoutError:
            raise UnavailableError(TOO_SLOW_TO_START) from None
