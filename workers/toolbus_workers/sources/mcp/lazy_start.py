"""When a lazy mount's server has to run, and how calls wait for it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

from toolbus.model.envelopes import Call
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.tool import UnavailableError
from toolbus_workers.sources.mcp.client.upstream import Upstream


class LazyStart:
    def __init__(self, idle_timeout: float, running: Callable[[], Upstream | None]) -> None:
        self._idle_timeout = idle_timeout
        self._running = running
        self._calls = 0
        self._needed_at = 0.0
        self._is_wanted = asyncio.Event()
        self._waiting: set[asyncio.Future[str | None]] = set()

    def wake(self) -> None:
        """Have the server started, or else begin its idle time anew."""
        self._needed_at = time.monotonic()
        self._is_wanted.set()

    async def until_woken(self) -> None:
        await self._is_wanted.wait()

    def end_start(self, failure: str | None = None) -> None:
        """Tell the calls that wait how the server's start went."""
        self._needed_at = time.monotonic()
        for waiter in self._waiting:
            if not waiter.done():
                waiter.set_result(failure)

    async def comes_before(self, event: asyncio.Event, upstream: Upstream) -> bool:
        """Wait for `event`, unless the server falls idle first. It then takes no more calls."""
        while True:
            now = time.monotonic()
            if self._calls or upstream.has_work_of_its_own:
                self._needed_at = now
            if (left := self._needed_at + self._idle_timeout - now) <= 0:
                # Nothing is awaited since the count of calls, so a later call gets the next start.
                self._is_wanted.clear()
                upstream.session.peer.close("it was stopped")
                return True
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await event.wait()
                return False

    @contextlib.asynccontextmanager
    async def awake(self, call: Call) -> AsyncIterator[Upstream]:
        """The running server, which is not stopped during the block."""
        self._calls += 1
        try:
            self.wake()
            yield self._running() or await self._started(call)
        finally:
            self._calls -= 1
            self._needed_at = time.monotonic()

    @contextlib.asynccontextmanager
    async def use(self, attempt: RunningAttempt) -> AsyncIterator[Upstream]:
        """The same within an attempt, which counts as started only once the server has."""
        async with contextlib.AsyncExitStack() as stack:
            with attempt.not_started():
                upstream = await stack.enter_async_context(self.awake(attempt.call))
            # The worker's steps may have checked the definition of an earlier process.
            if attempt.definitions.breaks_pin or attempt.definitions.now() is None:
                raise UnavailableError("no longer has the definition that was listed")
            yield upstream

    async def _started(self, call: Call) -> Upstream:
        now = time.time()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(call.start_by(now) - now):
                while not (upstream := self._running()):
                    self._waiting.add(waiter := asyncio.Future[str | None]())
                    waiter.add_done_callback(self._waiting.discard)
                    if failure := await waiter:
                        raise UnavailableError(f"could not start its server ({failure})")
            return upstream
        raise UnavailableError("could not start its server in the time that a call may wait")
