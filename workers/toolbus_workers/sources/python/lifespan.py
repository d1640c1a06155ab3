"""Keeps open what a Toolset's functions share, such as pools and clients, while a worker serves."""

import asyncio
import contextlib
import inspect
import itertools
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any

from toolbus.model.errors import SetupError
from toolbus_workers.model.source import LONGEST_CLOSE

log = logging.getLogger(__name__)

_PAUSES = (1, 2, 4, 8, 15)
"""Seconds between tries to open. The last repeats."""


class Lifespan:
    """One worker's use of a function that has `@tools.lifespan`."""

    def __init__(self, function: Callable[[], Any], title: str) -> None:
        self._function = function
        self.title = title
        self.tried = asyncio.Event()
        """Set once it has opened or failed for the first time."""
        self.is_open = False
        self.state: Any = None
        self.error: BaseException | None = None
        """Why it is not open, or did not close."""

    @property
    def problem(self) -> str:
        """A sentence for the operator, while it is not open."""
        if self.error is None:
            return f"{self.title} is still opening. Its tools are withheld until it has."
        # The text of another's exception can hold a password, so it is only in the evidence.
        why = str(self.error) if isinstance(self.error, SetupError) else "see the log"
        return (
            f"{self.title} has failed with {type(self.error).__name__} ({why.rstrip('.')}). "
            "Its tools are withheld while it is tried again."
        )

    async def keep_open(self, stop: asyncio.Event, on_change: Callable[[], None]) -> None:
        """Open it, and again after any failure. Close it once `stop` is set."""
        for pause in itertools.chain(_PAUSES, itertools.repeat(_PAUSES[-1])):
            try:
                await self._hold(stop, on_change)
            # The function may have awaited a task that was cancelled, or called `sys.exit`.
            except (Exception, SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
                task = asyncio.current_task()
                if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                    raise
                if type(error) is not type(self.error):
                    log.error("%s has failed.", self.title, exc_info=error)
                self.error = error
            if stop.is_set():
                return
            self.tried.set()
            on_change()
            await asyncio.sleep(pause)

    async def _hold(self, stop: asyncio.Event, on_change: Callable[[], None]) -> None:
        async with _as_block(self._function()) as self.state:
            self.is_open, self.error = True, None
            try:
                self.tried.set()
                on_change()
                await stop.wait()
            finally:
                self.is_open, self.state = False, None


@contextlib.asynccontextmanager
async def kept_open(
    lifespans: Sequence[Lifespan], on_change: Callable[[], None]
) -> AsyncIterator[None]:
    """They open in the background, side by side. Leaving the block waits for them to close."""
    stop = asyncio.Event()
    # Each has one task, because a task group must be left by the task that entered it.
    tasks = {asyncio.create_task(each.keep_open(stop, on_change)): each for each in lifespans}
    try:
        yield
    finally:
        # An open one is resumed and not cancelled, so that what follows a bare `yield` runs.
        stop.set()
        for task in (task for task, each in tasks.items() if not each.is_open):
            task.cancel()
        if tasks:
            _, late = await asyncio.wait(tasks, timeout=LONGEST_CLOSE)
            for task in late:
                log.warning("%s has not closed within %g s.", tasks[task].title, LONGEST_CLOSE)
                task.cancel()


def _as_block(made: Any) -> AbstractAsyncContextManager[Any]:
    """A generator of either kind, whether or not `contextlib` has decorated it."""
    if inspect.isasyncgen(made):
        return contextlib.asynccontextmanager(lambda: made)()
    if inspect.isgenerator(made):
        return _in_thread(contextlib.contextmanager(lambda: made)())
    return made if isinstance(made, AbstractAsyncContextManager) else _in_thread(made)


@contextlib.asynccontextmanager
async def _in_thread(block: AbstractContextManager[Any]) -> AsyncIterator[Any]:
    """Blocking code would stop the heartbeats. One thread opens and closes, as SQLite demands."""
    thread, stack = ThreadPoolExecutor(1, "tool lifespan"), contextlib.ExitStack()
    try:
        yield await asyncio.wrap_future(thread.submit(stack.enter_context, block))
    finally:
        closing = thread.submit(stack.close)
        thread.shutdown(wait=False)
        await asyncio.wrap_future(closing)
