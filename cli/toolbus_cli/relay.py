"""`toolbus connect`: carry a host's messages to a remote bridge and back, as they are.

The host and the bridge agree on the protocol. What HTTP needs and stdio lacks is added by the
transport that workers use for mounted servers, and the host takes the place of that one's peer.
"""

import asyncio
import contextlib
import os
import secrets
import sys
from dataclasses import dataclass
from typing import Any

import httpx2
import msgspec
from mcp_types import HEADER_MISMATCH, INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR

from toolbus.concurrency.background import Background
from toolbus_bridge.mcp.lines import Lines
from toolbus_cli.output import echo
from toolbus_cli.remote import Remote
from toolbus_workers.config.entry import RemoteServer
from toolbus_workers.outbound.faults import UpstreamLostError
from toolbus_workers.sources.mcp.client.peer import Peer, RpcError
from toolbus_workers.sources.mcp.client.remote.http import HttpClient
from toolbus_workers.sources.mcp.client.remote.streamable import StreamableHttp

Message = dict[str, Any]

_LOST = "The connection to the bridge was lost, so the request may have taken effect."
_LONGEST_PAUSE = 15.0
_CANCEL_TRIES = 5
_LATE = 3.0
"""The seconds for which an answer and its cancellation can still cross."""

# Decimals stay as they are written, since a float would round them.
_decode = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


class _RefusedError(UpstreamLostError):
    """The bridge answered with an HTTP error, whose body says more than its status."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"it answered HTTP {response.status_code}")
        self.status, self.body = response.status_code, response.content


@dataclass
class _Request:
    message: Message
    has_listed_tools: bool = False
    is_cancelled: bool = False
    answered_as: object = None
    """What the bridge calls this call, once it has answered."""


class Relay(Peer):
    def __init__(self, remote: Remote) -> None:
        super().__init__("The bridge", lambda message: self._transport.send(message))
        self._remote, self._lines, self._notices = remote, Lines(), Background()
        self._requests: dict[object, _Request] = {}
        self._has_listened = False
        limits = httpx2.Limits(max_connections=None)
        http = remote.async_client(limits=limits, event_hooks={"response": [self._on_response]})
        self._client = HttpClient(RemoteServer(f"{remote.url}/mcp", "http", {}, None), http)
        self._transport: StreamableHttp = StreamableHttp(self._client, self, None, _LONGEST_PAUSE)

    async def run(self) -> None:
        try:
            async for line in self._lines:
                if line.strip():
                    self._take(_decoded(line.encode()))
            await self._notices.finish(2)
        finally:
            await self._notices.cancel()
            await self._client.close()

    def _take(self, message: Any) -> None:
        """Pass on a message from the host."""
        match message:
            case None:
                self._refuse(None, PARSE_ERROR, "Parse error")
            case {"method": str(), "id": str() | int() as number}:
                if not _has_objects(message):
                    return self._refuse(number, INVALID_REQUEST, "params and _meta are objects.")
                self._requests[number] = _Request(message)
                self._transport.send(message)
            case {"method": "notifications/cancelled", "params": {"requestId": str() | int() as n}}:
                if (request := self._requests.get(n)) and not request.is_cancelled:
                    self._cancel(request, message)
            case {"method": str()} | {"result": _} | {"error": _} if _has_objects(message):
                if self.protocol:  # Without a handshake, the bridge takes only requests.
                    self._transport.send(message)
            case _:
                self._refuse(None, INVALID_REQUEST, "Send one JSON-RPC message on each line.")
        return None

    def _cancel(self, request: _Request, notice: Message) -> None:
        request.is_cancelled = True
        if request.answered_as is None:
            self._notices.spawn(self._deliver_cancellation(notice))
        else:
            self._take_back(request)
        self._forget_soon(request)

    async def _deliver_cancellation(self, notice: Message) -> None:
        if await self._transport.cancel(notice):
            return
        for _ in range(_CANCEL_TRIES - 1):
            await asyncio.sleep(0.5)
            if await self._transport.tell(notice):
                return

    def _take_back(self, request: _Request) -> None:
        """The host's cancellation crossed with the answer, which the bridge must keep for it."""
        notice = {"method": "notifications/cancelled", "params": {"requestId": request.answered_as}}
        self._notices.spawn(self._transport.tell({"jsonrpc": "2.0", **notice}))

    def _forget_soon(self, request: _Request) -> None:
        def forget() -> None:
            if self._requests.get(number := request.message["id"]) is request:
                del self._requests[number]

        asyncio.get_running_loop().call_later(_LATE, forget)

    def new_id(self) -> int:
        """An id for a request of our own, which no host uses."""
        return -(2**52) - secrets.randbits(51)

    def receive(self, data: bytes, related: int | None = None) -> None:
        """Pass on a message from the bridge."""
        if not (request := self._requests.get(related)):
            return self._write(data) if related is None else super().receive(data, related)
        if _is_answer(answer := _decoded(data)):
            self._note_result(request, answer.get("result"))
            self._forget_soon(request)
        return self._write(data)

    def _note_result(self, request: _Request, result: Any) -> None:
        match request.message["method"]:
            case "initialize":
                self.protocol = _field(result, "protocolVersion") or self.protocol
            case "tools/list":
                self._note_schemas(result)
            case "tools/call":
                call_id = _field(result, "_meta", "toolbus/call", "id")
                request.answered_as = request.message["id"] if self.protocol else call_id
                if request.is_cancelled:
                    self._take_back(request)

    def _note_schemas(self, listing: Any) -> None:
        for tool in _field(listing, "tools") or ():
            self.input_schemas[tool["name"]] = tool.get("inputSchema")

    def fail(self, request_id: int | str, error: Exception) -> None:
        if not (request := self._requests.get(request_id)):
            return super().fail(request_id, error)
        method = request.message["method"]
        if isinstance(error, _RefusedError) and _is_answer(answer := _decoded(error.body)):
            is_mismatch = _field(answer, "error", "code") == HEADER_MISMATCH
            if is_mismatch and method == "tools/call" and not request.has_listed_tools:
                self._notices.spawn(self._list_tools_and_repeat(request))
                return None
            self._write(error.body)
        elif not request.is_cancelled:
            echo(problem := self._explain(error, method), err=True)
            self._refuse(request_id, INTERNAL_ERROR, problem)
        return self._forget_soon(request)

    def note_undelivered(self, message: Message, error: UpstreamLostError) -> None:
        if isinstance(error, _RefusedError):
            echo(self._remote.refusal(error.status, error.body), err=True)
        else:
            echo(self._remote.unreachable(error.__context__ or error), err=True)

    def _explain(self, error: Exception, method: str) -> str:
        if isinstance(error, _RefusedError):
            # These two come from a proxy, which may have passed the request on.
            is_lost = error.status in (502, 504)
            return _LOST if is_lost else self._remote.refusal(error.status, error.body)
        was_sent = not isinstance(error, UpstreamLostError) or error.was_sent
        if not was_sent or method in ("initialize", "server/discover"):
            return self._remote.unreachable(error.__context__ or error)
        return _LOST

    def close(self, reason: str, retry_after: float | None = None) -> None:
        """A session outlives its bridge, so trouble ends only the requests that meet it."""

    async def _list_tools_and_repeat(self, request: _Request) -> None:
        """The bridge ran nothing, for want of the headers that mirror a tool's arguments.

        Those come from its schema, and a host on stdio need not list a tool before it calls it.
        """
        request.has_listed_tools = True
        meta = _field(request.message, "params", "_meta") or {}
        page = {
            "_meta": {k: v for k, v in meta.items() if k.startswith("io.modelcontextprotocol/")}
        }
        with contextlib.suppress(RpcError, UpstreamLostError):  # The repeat will say what is wrong.
            while True:
                self._note_schemas(listing := _decoded(await self.request("tools/list", page)))
                if not (cursor := _field(listing, "nextCursor")):
                    break
                page["cursor"] = cursor
        if not request.is_cancelled:
            self._transport.send(request.message)

    async def _on_response(self, response: httpx2.Response) -> None:
        if response.is_error:
            await response.aread()
            raise _RefusedError(response)
        if response.request.method == "GET":
            if self._has_listened:  # Any of these may have changed while the stream was closed.
                for name in ("tools", "prompts", "resources"):
                    self._say({"method": f"notifications/{name}/list_changed"})
            self._has_listened = True

    def _refuse(self, number: object, code: int, reason: str) -> None:
        self._say({"id": number, "error": {"code": code, "message": reason}})

    def _say(self, message: Message) -> None:
        self._write(msgspec.json.encode({"jsonrpc": "2.0", **message}))

    def _write(self, data: bytes) -> None:
        # In JSON, a line break can only be white space.
        unsent = memoryview(data.translate(None, b"\r\n") + b"\n")
        try:
            while unsent:
                unsent = unsent[os.write(1, unsent) :]
        except OSError:  # The host has gone, which on Windows is no BrokenPipeError.
            self._lines.end()


def _decoded(data: bytes) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return _decode(data)


def _field(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _has_objects(message: Message) -> bool:
    """Whether the parts that the transport reads have the right shape."""
    parts = (_field(message, "params"), _field(message, "params", "_meta"))
    return all(isinstance(part, dict | None) for part in parts)


def _is_answer(message: Any) -> bool:
    return isinstance(message, dict) and "method" not in message and message.get("id") is not None


def run_relay(remote: Remote) -> None:
    async def main() -> None:
        await Relay(remote).run()

    if sys.platform != "win32":
        os.set_blocking(1, True)
    asyncio.run(main())
