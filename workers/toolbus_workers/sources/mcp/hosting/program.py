"""The thread in which a file's code runs, as it would in the main thread of its own process.

The import and the servers share it, since such things as an SQLite connection belong to one thread.
It has an event loop of its own, so a tool that blocks cannot hold up the worker's heartbeats.
"""

import asyncio
import logging
import sys
import threading
import traceback
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, TypeVar

from toolbus_workers.sources.mcp.hosting import takeover
from toolbus_workers.sources.mcp.hosting.servers import Server

log = logging.getLogger(__name__)
T = TypeVar("T")
Work = Callable[[], Coroutine[Any, Any, None]]


@dataclass
class Running:
    """The file has called `mcp.run()` or the like, and stays in that call while it is served."""

    servers: dict[str, Server]
    variables: dict[str, Any]
    """Those of the module, if this happened in its import."""


class Program:
    def __init__(self, location: str) -> None:
        self.location = location
        self.ended = Future[None]()
        self._running = Future[Running]()
        self._work = Future[Sequence[Work]]()
        self._steps = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]()
        self._thread = threading.Thread(target=self._main, name=location, daemon=True)

    def call(self, step: Callable[[], T]) -> T | Running:
        """Wait until `step` returns, or starts a server. No step may follow one that has."""
        if not self._thread.ident:
            takeover.install()
            sys.argv[:] = [self.location]  # The worker's options would mean nothing to it.
            self._thread.start()
        self._steps.put((step, result := Future[T]()))
        either: list[Future[Any]] = [result, self._running]
        wait(either, return_when=FIRST_COMPLETED)
        return self._running.result() if self._running.done() else result.result()

    def serve(self, work: Sequence[Work]) -> None:
        """Have the program's event loop do `work`. After that, the file's code runs to its end."""
        self._work.set_result(work)
        if not self._running.done():
            self.call(lambda: asyncio.run(self._hold({})))

    def _main(self) -> None:
        takeover.on_run.set(self._hold)
        while not self._running.done():
            step, result = self._steps.get()
            try:
                result.set_result(step())
            except BaseException as error:
                result.set_exception(error)
                is_clean = isinstance(error, SystemExit) and not error.code
                if self._running.done() and not is_clean:
                    log.exception("%s has ended with an error.", self.location)
        self.ended.set_result(None)

    async def _hold(self, servers: dict[str, Server]) -> None:
        if self._running.done():
            log.warning("%s runs a second server, which needs a target of its own.", self.location)
            return
        takeover.on_run.set(None)  # Within this task, servers really run.
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        modules = [frame.f_globals for frame in frames if frame.f_code.co_name == "<module>"]
        self._running.set_result(Running(servers, modules[-1] if modules else {}))
        await asyncio.gather(*(each() for each in await asyncio.wrap_future(self._work)))
