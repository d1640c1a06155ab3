"""JSON-RPC with a mounted server, over any transport.

The SDK's client is not used here because it parses results into models, which refuse what a sloppy
server sends, and does not say which request a server's question or log message came with.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from toolbus.model.payload import NO_JSON
from toolbus_workers.outbound.faults import (
    TooLargeError,
    UnreadableError,
    UpstreamLostError,
)
from toolbus_workers.sources.mcp.client import framing
from toolbus_workers.sources.mcp.client.known_secrets import KnownSecrets
from toolbus_workers.sources.mcp.client.stderr_tail import StderrTail

log = logging.getLogger(__name__)


class RpcError(Exception):
    """The server answered with a JSON-RPC error."""

    def __init__(self, error: object) -> None:
        self.error: dict[str, Any] = error if isinstance(error, dict) else {"message": str(error)}
        super().__init__(str(self.error.get("message", "")))


class Message(msgspec.Struct):
    id: Any = None
    method: str | None = None
    params: Any = None
    result: msgspec.Raw = NO_JSON
    error: Any = None
    jsonrpc: Any = None

    def __post_init__(self) -> None:
        self.params = self.params if isinstance(self.params, dict) else {}
        # Some languages have only floats, and some write every field, with an empty value if unset.
        if isinstance(self.id, float) and self.id.is_integer():
            self.id = int(self.id)
        self.method = self.method or None
        if self.error is not None and self.result != NO_JSON:
            has_content = any(self.error.values()) if isinstance(self.error, dict) else self.error
            self.error = self.error if has_content else None

    def answers(self, request_id: int | None) -> bool:
        return self.method is None and self.id is not None and str(self.id) == str(request_id)


class _OnlyJsonRpc(Message, forbid_unknown_fields=True):
    """Without `jsonrpc`, another field shows a line of a log, whose `id` is none of ours."""


NOT_MCP = Message()
_decode = msgspec.json.Decoder(Message).decode


def parse(data: bytes) -> Message:
    """Gives NOT_MCP for what is not a JSON-RPC message."""
    if len(data) > framing.MAX_FRAME:
        return NOT_MCP
    with contextlib.suppress(ValueError, RecursionError):
        try:
            str(data, "utf-8")
            message = _decode(data)
        except ValueError:
            message = _decode(data := framing.mended(data))
        return message if message.jsonrpc else msgspec.json.decode(data, type=_OnlyJsonRpc)
    return NOT_MCP


class Peer:
    def __init__(self, name: str, send: Callable[[dict[str, Any]], None]) -> None:
        self.name = name
        self._send = send
        self._ids = itertools.count(1)
        self._pending: dict[str, asyncio.Future[bytes]] = {}
        self.secrets = KnownSecrets()
        self.stderr = StderrTail()
        self.on_message: Callable[[Message, int | None], None] = lambda *_: None
        """Hears every message in order, and with which of our requests it came."""
        self.can_keep_state = True
        """Whether the server can tell this connection from another. Known after the handshake."""
        self.lost: asyncio.Future[str] = asyncio.Future()
        self.protocol: str | None = None
        self.input_schemas: dict[str, dict[str, Any]] = {}
        self.folders: list[Path] = []
        """Those that the operator has given the server, if any."""

    def new_id(self) -> int:
        return next(self._ids)

    def send(self, **message: Any) -> None:
        if not self.lost.done():
            self._send({"jsonrpc": "2.0", **message})

    async def request(self, method: str, params: dict[str, Any], number: int = 0) -> bytes:
        """The result's JSON, untouched."""
        if self.lost.done():
            raise UpstreamLostError(self.lost.result(), was_sent=False)
        number = number or self.new_id()
        response = self._pending[str(number)] = asyncio.Future[bytes]()
        try:
            self.send(id=number, method=method, params=params)
            return await response
        except asyncio.CancelledError:
            if method not in ("initialize", "server/discover"):
                self.send(method="notifications/cancelled", params={"requestId": number})
            raise
        finally:
            del self._pending[str(number)]

    def receive(self, data: bytes, related: int | None = None) -> None:
        """Take one message, as `framing.split` gives it."""
        if (message := parse(data)) is NOT_MCP:
            self._discard(data)
            return
        response = self._pending.get(str(message.id)) if message.method is None else None
        if response and not response.done():
            if message.error is not None:
                response.set_exception(RpcError(message.error))
            else:
                response.set_result(bytes(message.result))
        try:
            self.on_message(message, related)
        except Exception:
            log.exception("%s sent a %s that makes no sense.", self.name, message.method)

    def _discard(self, data: bytes) -> None:
        if (number := framing.id_of_reply(data)) is not None:
            is_large = len(data) > framing.MAX_FRAME
            self.fail(number, TooLargeError() if is_large else UnreadableError())
            self.on_message(Message(number), None)  # The server has finished with that call.
        elif text := self.secrets.hidden(data[:1000].decode(errors="replace")).strip():
            log.info("%s wrote a line that is not MCP: %.500s", self.name, text)

    def awaited(self, request_id: int) -> asyncio.Future[bytes] | None:
        return self._pending.get(str(request_id))

    def fail(self, request_id: int | str, error: Exception) -> None:
        if (response := self._pending.get(str(request_id))) and not response.done():
            response.set_exception(error)

    def note_undelivered(self, message: dict[str, Any], error: UpstreamLostError) -> None:
        """A notification or an answer did not arrive, and no caller waits to hear of that."""
        log.debug("%s was not delivered: %s.", message.get("method", "An answer"), error)

    def explained(self, error: UpstreamLostError) -> UpstreamLostError:
        """Add the server's last lines, and mask whatever the error quotes of it."""
        error.args = (self.secrets.hidden(str(error)),)
        error.detail, error.stderr = self.secrets.hidden(error.detail), self.stderr.text()
        return error

    def close(self, reason: str, retry_after: float | None = None) -> None:
        reason = self.secrets.hidden(reason)
        if not self.lost.done():
            self.lost.set_result(reason)
        for request_id in self._pending:
            self.fail(request_id, UpstreamLostError(reason, retry_after=retry_after))
