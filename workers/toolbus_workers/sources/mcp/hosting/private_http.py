"""HTTP between a worker and a server in its own process, over a socket that only its user can open.

HTTP is how both libraries serve many clients at once: with one lifespan, a session for each, and
every question tied to its request. Over streams they would take all callers for one trusted user.
"""

import asyncio
import contextlib
import logging
import socket
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import httpx2
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from toolbus.model.envelopes import Call
from toolbus.telemetry.logs import current_call
from toolbus.telemetry.masking import Secrets, current_secrets

URL = "http://localhost/mcp"
_HEADER = "toolbus-request"
_requests: dict[str, tuple[Call | None, Secrets | None]] = {}
"""What the server's log lines need, to name their call and to mask its secrets."""


@contextlib.asynccontextmanager
async def listening(app: Starlette) -> AsyncIterator[str]:
    """Run the app within its lifespan. Gives the path of its socket."""

    async def as_part_of_its_call(scope: Scope, receive: Receive, send: Send) -> None:
        call, secrets = _requests.get(Headers(scope=scope).get(_HEADER, ""), (None, None))
        current_call.set(call)
        current_secrets.set(secrets)
        await app(scope, receive, send)

    config = uvicorn.Config(
        as_part_of_its_call,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        timeout_graceful_shutdown=1,
    )
    with (
        tempfile.TemporaryDirectory(prefix="toolbus-") as folder,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        listener.bind(path := str(Path(folder, "mcp")))
        listener.listen()
        async with app.router.lifespan_context(app):
            server = uvicorn.Server(config)
            serving = asyncio.create_task(server.serve([listener]))
            try:
                yield path
            finally:
                server.should_exit = True
                await serving


def client(path: str) -> httpx2.AsyncClient:
    logging.getLogger("asyncio").addFilter(_is_no_late_wakeup)
    limits = httpx2.Limits(max_connections=None, keepalive_expiry=1)
    transport = _Transport(uds=path, limits=limits, verify=False)
    return httpx2.AsyncClient(transport=transport, timeout=None, trust_env=False)


def _is_no_late_wakeup(record: logging.LogRecord) -> bool:
    """AnyIO wakes a read of a Unix socket even if it was just cancelled, which does no harm."""
    error = record.exc_info[1] if record.exc_info else None
    is_wakeup = "<Handle Future.set_result" in record.getMessage()
    return not (is_wakeup and isinstance(error, asyncio.InvalidStateError))


class _Transport(httpx2.AsyncHTTPTransport):
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        key = request.headers[_HEADER] = str(id(request))
        _requests[key] = current_call.get(), current_secrets.get()
        try:
            return await super().handle_async_request(request)
        finally:
            del _requests[key]
