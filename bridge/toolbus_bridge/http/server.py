"""Serve the bridge over HTTP, and stop without failing a call."""

import asyncio
import contextlib
import errno
import os
import socket
import ssl
import time
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any, cast

import httptools
import uvicorn
from uvicorn.server import ServerState

from toolbus.concurrency.background import Background, every
from toolbus.model.errors import SetupError
from toolbus_bridge.http.routes import App
from toolbus_bridge.http.slow_peers import STOPPING, USUAL, WatchedProtocol, most_connections
from toolbus_bridge.http.tls import PEER, certificate_of
from toolbus_bridge.mcp.exchange import IS_CLOSED

_RECENT = 5.0
_GOODBYE = 2.0
_ACCEPTED_AT_ONCE = 64


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        flag = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        advice = f"Choose another with {flag}."
        raise SetupError(f"Cannot listen on {host}:{port}: {cause.lower()}. {advice}") from None


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The command handles them, for the whole process.

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn has no setting for how long a TLS handshake may take."""
        await super().startup([])
        self.servers += [await self._serve_on(each) for each in sockets or ()]

    async def _serve_on(self, listener: socket.socket) -> asyncio.Server:
        config, loop, accepting = self.config, asyncio.get_running_loop(), Background()
        most, connections = most_connections(), self.server_state.connections
        protocol = partial(_Protocol, config, self.server_state, most)
        tls: dict[str, Any] = {"ssl": config.ssl, "ssl_handshake_timeout": USUAL.patience}
        options = tls if config.ssl else {}

        async def adopt(connection: socket.socket) -> None:
            with contextlib.suppress(OSError):
                await loop.connect_accepted_socket(protocol, connection, **options)

        def on_accept() -> _Protocol:
            # libuv accepts one connection in each round of the loop, so a busy bridge would leave
            # newcomers waiting for many seconds, and its health checks too.
            # Where files may run short, each has to make way before the next is accepted.
            more = min(_ACCEPTED_AT_ONCE, most // 8) if len(connections) < most // 2 else 0
            with contextlib.suppress(OSError):
                for _ in range(more):
                    accepting.spawn(adopt(listener.accept()[0]))
            return protocol()

        listener.setblocking(False)
        return await loop.create_server(on_accept, sock=listener, backlog=config.backlog, **options)

    async def close_slow_peers(self) -> None:
        for each in list(self.server_state.connections):
            cast(_Protocol, each).hold_to(STOPPING if self.should_exit else USUAL)


class _HeadWithBody:
    """A transport that sends a response's head together with its body, if that comes at once.

    uvicorn writes them apart, which costs a second packet and wakes the client twice.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._head = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if head := self._head:
            self._head = b""
            self._transport.writelines((head, data))
        elif data.startswith(b"HTTP/"):
            self._head = data
            if b"\r\ncontent-length: " not in data:  # A stream's first event may be long in coming.
                self._loop.call_soon(self.flush)
        else:
            self._transport.write(data)

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def flush(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")


class _Protocol(WatchedProtocol):
    """What speed, TLS and Java's clients need beyond uvicorn's handling of a connection."""

    def __init__(self, config: uvicorn.Config, state: ServerState, most_connections: int) -> None:
        super().__init__(config, state, {})
        self._most_connections = most_connections

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _HeadWithBody(transport, self.loop)))
        self.app_state = {**self.app_state, IS_CLOSED: transport.is_closing}
        if certificate := certificate_of(transport.get_extra_info("peercert")):
            self.app_state[PEER] = certificate
        self.make_way(self._most_connections)

    def data_received(self, data: bytes) -> None:
        while True:
            try:
                self.parser.feed_data(data)
                return self.note_data(len(data))
            except httptools.HttpParserUpgrade as upgrade:
                if self.scope["method"] == "CONNECT":
                    break
                # Java offers HTTP/2 with each request, and the parser then skips the body.
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
            except httptools.HttpParserError:
                break
        return self.send_400_response("Invalid HTTP request received.")

    def _should_upgrade(self) -> bool:
        """This keeps uvicorn from starting a request that `data_received` will read again."""
        return True

    def _head_without_upgrade(self) -> bytes:
        method, version = self.scope["method"].encode(), self.scope["http_version"].encode()
        fields = (b"%b: %b\r\n" % each for each in self.headers if each[0] != b"upgrade")
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(fields))

    def on_response_complete(self) -> None:
        cast(_HeadWithBody, self.transport).flush()  # The response may have had no body.
        super().on_response_complete()

    def shutdown(self) -> None:
        is_idle = self.cycle is None or self.cycle.response_complete
        has_sent_all = is_idle and not self.transport.get_write_buffer_size()
        super().shutdown()
        if has_sent_all and self.scheme == "https":
            # TLS waits 30 s for the client to close in turn, which one in a pool never does.
            self.loop.call_later(_GOODBYE, self.transport.abort)


@contextlib.asynccontextmanager
async def serving(
    app: App, listener: socket.socket, tls: ssl.SSLContext | None
) -> AsyncIterator[None]:
    """Accept requests inside this block. Leaving it waits for the calls that are under way."""
    config = uvicorn.Config(
        app,
        http="httptools",
        ssl_context_factory=(lambda *_: tls) if tls else None,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=4096,
    )
    server = _Server(config)
    async with app.endpoint.sdk.run():
        running = asyncio.create_task(server.serve([listener]))
        watching = asyncio.create_task(every(1, server.close_slow_peers))
        error: Exception | None = None
        try:
            yield
        except Exception as raised:
            # Inside the SDK's task group it would turn into an ExceptionGroup.
            error = raised
        finally:
            app.is_stopping = True
            # Busy connections get a second to learn from a response that they are closing.
            config.timeout_lame_duck = int(time.monotonic() < app.last_request + _RECENT)
            server.should_exit = True
            while not running.done():
                app.endpoint.end_streams()
                await asyncio.wait([running], timeout=0.2)
            watching.cancel()
    if error:
        raise error
