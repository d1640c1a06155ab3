"""Stands in for the calls by which a file starts its server, such as `mcp.run()`.

They would take the worker's stdin or open a port. Only code that has `on_run` set is affected.
"""

import asyncio
import contextlib
import functools
import logging
import signal
import sys
import threading
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from toolbus_workers.sources.mcp.hosting.servers import FASTMCP, Server, servers_in

log = logging.getLogger(__name__)

OnRun = Callable[[dict[str, Server]], Awaitable[None]]
"""Is given the servers that may be meant, by name, and returns when they have been stopped."""
on_run: ContextVar[OnRun | None] = ContextVar("on_run", default=None)
_NO_STREAM = object()


@functools.cache
def install() -> None:
    import mcp.server.stdio
    import uvicorn
    from mcp.server import MCPServer
    from mcp.server import Server as LowLevelServer

    for method in ("run_stdio_async", "run_sse_async", "run_streamable_http_async"):
        _replace(MCPServer, method, _run)
    _replace(mcp, "stdio_server", _no_stdio)
    _replace(mcp.server.stdio, "stdio_server", _no_stdio)
    # With real streams, it is a client in the same program that runs it.
    _replace(LowLevelServer, "run", _run, lambda *given: _NO_STREAM in given)
    _replace(uvicorn.Server, "serve", _run_web_app)
    _replace(uvicorn, "run", lambda *_, **__: asyncio.run(_run_web_app()))
    _keep_signals()
    if FASTMCP in sys.modules:
        _take_over_fastmcp(sys.modules[FASTMCP])
    sys.meta_path.insert(0, _FastMcpFinder())


def _replace(
    owner: object,
    name: str,
    stand_in: Callable[..., Any],
    applies: Callable[..., bool] = lambda *_: True,
) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def either(*args: Any, **options: Any) -> Any:
        is_taken_over = on_run.get() and applies(*args, *options.values())
        return (stand_in if is_taken_over else original)(*args, **options)

    setattr(owner, name, either)


async def _hand_over(servers: dict[str, Server]) -> None:
    receive = on_run.get()
    assert receive
    await receive(servers)


async def _run(server: Server, *_: object, **options: object) -> None:
    if options.get("middleware"):
        _warn_of_web_app()
    await _hand_over({"server": server})


async def _run_web_app(*_: object, **__: object) -> None:
    """An app does not say which servers it holds, so they are those that its caller can see."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    seen = (servers_in({**frame.f_globals, **frame.f_locals}) for frame in frames)
    _warn_of_web_app()
    await _hand_over(next(filter(None, seen), {}))


def _warn_of_web_app() -> None:
    log.warning(
        "Only the MCP server of %s is served, without the routes, middleware and lifespan of the "
        "web app around it. If it needs those, run it by itself and mount it by its URL.",
        threading.current_thread().name,
    )


@contextlib.asynccontextmanager
async def _no_stdio(*_: object, **__: object) -> AsyncIterator[tuple[object, object]]:
    yield _NO_STREAM, _NO_STREAM


def _keep_signals() -> None:
    """The worker decides when to stop. Python would raise for any thread but the main one."""
    stops = {getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGHUP")}
    set_handler, set_wakeup = signal.signal, signal.set_wakeup_fd

    def is_ours() -> bool:
        return threading.current_thread() is threading.main_thread()

    def handle(number: int, handler: Any) -> Any:
        return set_handler(number, handler) if is_ours() or number not in stops else signal.SIG_DFL

    def wake(fd: int, **options: Any) -> int:
        return set_wakeup(fd, **options) if is_ours() else -1

    vars(signal).update(signal=handle, set_wakeup_fd=wake)


def _take_over_fastmcp(module: ModuleType) -> None:
    for method in ("run_async", "run_stdio_async", "run_http_async"):
        _replace(module.FastMCP, method, _run)
    # Its own handlers would write tracebacks with a call's secrets in them.
    logger = logging.getLogger("fastmcp")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


class _FastMcpFinder:
    """FastMCP is slow to import, and reads its settings then. So the file imports it, or nobody."""

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        if name != FASTMCP or not (spec := PathFinder.find_spec(name, path)) or not spec.loader:
            return None
        execute = spec.loader.exec_module

        def execute_and_replace(module: ModuleType) -> None:
            execute(module)
            _take_over_fastmcp(module)

        vars(spec.loader)["exec_module"] = execute_and_replace
        return spec
