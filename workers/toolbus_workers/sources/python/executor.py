"""Runs a Toolset's functions: `async` ones on the event loop, plain ones in threads."""

import asyncio
import contextlib
import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.tool import LeftRunning, UnavailableError
from toolbus_workers.sources.python.context import Context
from toolbus_workers.sources.python.lifespan import Lifespan
from toolbus_workers.sources.python.signature import Signature

T = TypeVar("T")

# Slots bound the threads that do work. This bounds those left over from timed-out attempts.
_MAX_THREADS = 1024


class Executor:
    def __init__(self, name: str) -> None:
        self._threads = ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix=f"tool {name}")
        self._left_running = LeftRunning[Any]()
        self.lifespan: Lifespan | None = None

    async def run(
        self, signature: Signature, arguments: dict[str, Any], attempt: RunningAttempt
    ) -> Any:
        """What the function returns for `arguments`, which `signature.convert` has made."""
        if (lifespan := self.lifespan) and not lifespan.is_open:
            raise UnavailableError("is waiting for its lifespan to open")
        if name := signature.context_parameter:
            arguments[name] = Context(attempt, lifespan.state if lifespan else None)
        if signature.is_async:
            value = signature.function(**arguments)
        else:
            attempt.leaves_our_hands()
            value = await self._in_thread(attempt.call.id, signature.function, arguments)
        # A plain decorator around an async function also returns something to await.
        return await value if inspect.isawaitable(value) else value

    async def stopped(self, call_id: str, answer: Callable[[Any], T] | None = None) -> T | None:
        """Wait for a thread that was left running. Gives what `answer` makes of its value."""
        if waiter := self._left_running.get(call_id):
            await asyncio.wait([waiter])
            with contextlib.suppress(Exception):
                if answer and not (waiter.exception() or inspect.isawaitable(waiter.result())):
                    return answer(waiter.result())
        return None

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _in_thread(
        self, call_id: str, function: Callable[..., Any], arguments: dict[str, Any]
    ) -> Any:
        future = self._threads.submit(contextvars.copy_context().run, _call, function, arguments)
        waiter = asyncio.wrap_future(future)
        try:
            if waiter.done():
                # Newer Pythons would not yield here, and the answer would overtake its progress.
                await asyncio.sleep(0)
            return await asyncio.shield(waiter)
        except asyncio.CancelledError:
            # Python cannot stop a thread.
            if not future.cancel():
                self._left_running.add(call_id, waiter)
            raise


def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    try:
        return function(**arguments)
    except (StopIteration, SystemExit) as error:
        # A future cannot carry the first, and the second would end the worker.
        raise RuntimeError(f"the tool raised {error!r}") from error
