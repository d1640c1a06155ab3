"""Tasks that outlive the code that starts them."""

import asyncio
import contextlib
import contextvars
import logging
import random
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

log = logging.getLogger(__name__)
T = TypeVar("T")


async def every(
    seconds: float,
    action: Callable[[], Awaitable[object]],
    *ignored: type[Exception],
    jitter: float = 0,
) -> None:
    """Sleep and then act, until cancelled. An `ignored` error ends only its own round.

    Each sleep is shortened at random by up to the fraction `jitter`, so that processes drift apart.
    """
    while True:
        await asyncio.sleep(seconds * random.uniform(1 - jitter, 1))
        with contextlib.suppress(*ignored):
            await action()


class Background:
    """Keeps tasks alive, logs the ones that crash, and ends the rest together."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(
        self, work: Coroutine[Any, Any, T], context: contextvars.Context | None = None
    ) -> asyncio.Task[T]:
        task = asyncio.get_running_loop().create_task(work, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A background task crashed", exc_info=error)

    async def finish(self, seconds: float | None = None) -> None:
        """Wait for the tasks that are running now, for at most `seconds`."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    async def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.finish(5)
