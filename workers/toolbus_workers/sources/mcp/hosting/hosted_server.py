"""A server of a Python target, as a source of tools: it is started in its program, and mounted."""

import asyncio
import logging
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TypeVar

from toolbus.model.errors import SetupError
from toolbus_workers.config.entry import RemoteServer, ServerEntry
from toolbus_workers.model.evidence import traced
from toolbus_workers.model.source import Outlet
from toolbus_workers.sources.mcp import logged_errors
from toolbus_workers.sources.mcp.hosting import private_http, servers
from toolbus_workers.sources.mcp.hosting.program import Program
from toolbus_workers.sources.mcp.mount import Mount

log = logging.getLogger(__name__)
T = TypeVar("T")

_FIRST_BACKOFF = 0.25
_MAX_BACKOFF = 30.0
_MAX_SESSIONS = 256
"""More than for other mounts, where each caller's instance may be a process."""


class HostedServer:
    def __init__(self, server: servers.Server, program: Program) -> None:
        self._server, self._program = server, program
        location, given = program.location, servers.given_name(server)
        self._name = given or Path(location.removesuffix(".py")).name
        self.origin = f"{location} ({given})" if given else location
        if servers.wants_tokens(server):
            raise SetupError(
                f"{self.origin} checks its clients' tokens, which toolbus never passes on. Remove "
                "its `auth` and have the bridge check callers (docs/guides/identity.md), or run it "
                "by itself and mount it by its URL, with `headers` or `oauth`."
            )
        servers.survive_exits(server)
        logged_errors.listen()
        self._begun = Future[tuple[asyncio.AbstractEventLoop, Outlet]]()
        self._socket = Future[str]()
        self._stopped = Future[None]()

    async def run(self, outlet: Outlet) -> None:
        self._begun.set_result((asyncio.get_running_loop(), outlet))
        mounting = asyncio.create_task(self._mount(outlet))
        ended = asyncio.wrap_future(self._program.ended)
        try:
            await asyncio.wait([mounting, ended], return_when=asyncio.FIRST_COMPLETED)
            if ended.done():
                raise SetupError("its code has ended. Restart the worker.")
            await mounting
        finally:
            mounting.cancel()
            await asyncio.wait([mounting])
            self._stopped.set_result(None)
            await asyncio.wait([ended])

    async def _mount(self, outlet: Outlet) -> None:
        path = await _result_of(self._socket)
        remote = RemoteServer(
            private_http.URL, "http", {}, None, new_client=partial(private_http.client, path)
        )
        entry = ServerEntry(self._name, self.origin, remote, None, max_instances=_MAX_SESSIONS)
        await Mount(entry).run(outlet)

    async def host(self) -> None:
        """Runs in the program's thread. A lifespan that fails is tried again, as a mount is."""
        worker, outlet = await _result_of(self._begun)
        backoff, stopped = _FIRST_BACKOFF, asyncio.ensure_future(_result_of(self._stopped))
        while not stopped.done():
            try:
                async with private_http.listening(servers.http_app(self._server)) as path:
                    self._socket.set_result(path)
                    await asyncio.wait([stopped])
            except Exception as error:
                if backoff == _FIRST_BACKOFF or self._socket.done():
                    log.exception("%s has failed.", self.origin)
                if self._socket.done():
                    return
                down = f"{self.origin} is down: its start raised {type(error).__name__}."
                worker.call_soon_threadsafe(outlet.explain, down, traced(error))
                worker.call_soon_threadsafe(outlet.pause, down)
                await asyncio.wait([stopped], timeout=backoff)
                backoff = min(2 * backoff, _MAX_BACKOFF)


async def _result_of(future: Future[T]) -> T:
    """A wait that is cancelled leaves the future to the other thread."""
    return await asyncio.shield(asyncio.wrap_future(future))
