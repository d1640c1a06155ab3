"""An MCP client for echo tools, light enough to share its cores with the servers it measures."""

import asyncio
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal, Self

import httptools
import msgspec

MODERN = "2026-07-28"
LEGACY = "2025-11-25"

_CLIENT_INFO = {"name": "toolbus-bench", "version": "1"}
MODERN_META = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": _CLIENT_INFO,
}
# Shared by all connections, so that a reply that reaches the wrong caller cannot pass. All have ten
# digits, so that a request is built once and only its id is filled in.
_SAMPLE_ID = 1_000_000_000
_request_ids = itertools.count(_SAMPLE_ID + 1)


class WrongReplyError(Exception):
    """The server's answer was not the echo of the call."""


@dataclass(frozen=True)
class Scenario:
    name: str
    tool: str = "echo"
    protocol: str = MODERN
    connections: int = 64
    token: str = ""
    text_bytes: int = 15
    calls: int | None = None
    """Ends a round after so many calls, however long they take."""
    answer: str = "%s"
    """The text of a right answer, around the text that was sent."""


class _Result(msgspec.Struct, rename="camel"):
    content: list[dict[str, Any]]
    is_error: Literal[False] = False


class _Reply(msgspec.Struct):
    id: int
    result: _Result


_decode = msgspec.json.Decoder(_Reply).decode


def check_echo(body: bytes, request_id: int, text: str) -> None:
    if not body.startswith(b"{"):
        events = [line[5:] for line in body.splitlines() if line.startswith(b"data:")]
        body = events[-1] if events else body
    try:
        reply = _decode(body)
        if reply.id == request_id and reply.result.content == [{"type": "text", "text": text}]:
            return
    except msgspec.DecodeError:
        pass
    raise WrongReplyError(f"expected the echo of call {request_id}, got {body[:500]!r}")


class Client(asyncio.Protocol):
    """One keep-alive connection, with one request in flight."""

    def __init__(self, port: int, scenario: Scenario) -> None:
        self._scenario = scenario
        self._head = (
            f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nContent-Type: application/json\r\n"
            "Accept: application/json, text/event-stream\r\n"
        ).encode()
        if scenario.token:
            self._add_header("Authorization", f"Bearer {scenario.token}")
        self._padding = "x" * (scenario.text_bytes - len(str(_SAMPLE_ID)))
        self._chunks: list[bytes] = []
        self._done: asyncio.Future[None] = asyncio.Future()

    @classmethod
    async def connect(cls, port: int, scenario: Scenario) -> Self:
        client = cls(port, scenario)
        await asyncio.get_running_loop().create_connection(lambda: client, "127.0.0.1", port)
        try:
            await client._introduce()
        except BaseException:
            client.vanish()
            raise
        return client

    def keep_calling(self, again: Callable[[float], bool]) -> asyncio.Future[None]:
        """Call until `again`, which is given each call's seconds, says no.

        Each answer sends the next call from the parser's callback, which costs no turn of the loop.
        """
        self._again = again
        done = self._expect(on_body=self._chunks.append, on_message_complete=self._on_answer)
        self._send_call()
        return done

    async def call(self) -> None:
        await self.keep_calling(lambda _: False)

    async def open_stream(self) -> None:
        """Open the session's GET stream, which takes up the connection."""
        opened = self._expect(on_headers_complete=self._finish)
        self._transport.write(self._head.replace(b"POST", b"GET", 1) + b"\r\n")
        await opened

    def vanish(self) -> None:
        self._done.cancel()
        self._transport.abort()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError as error:
            # What a callback raises arrives wrapped.
            self._fail(error.__context__ or error)

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail(ConnectionError("the server closed the connection"))

    async def _introduce(self) -> None:
        protocol = self._scenario.protocol
        arguments = {"text": f"{_SAMPLE_ID}{self._padding}"}
        call: dict[str, Any] = {"name": self._scenario.tool, "arguments": arguments}
        if protocol == MODERN:
            self._add_header("MCP-Protocol-Version", protocol)
            self._add_header("Mcp-Method", "tools/call")
            self._add_header("Mcp-Name", self._scenario.tool)
            call["_meta"] = MODERN_META
        else:
            params = {"protocolVersion": protocol, "capabilities": {}, "clientInfo": _CLIENT_INFO}
            headers = await self._post(id=next(_request_ids), method="initialize", params=params)
            self._add_header("MCP-Protocol-Version", protocol)
            if session := headers.get(b"mcp-session-id"):
                self._add_header("Mcp-Session-Id", session.decode())
            await self._post(method="notifications/initialized")
        request = self._request(id=_SAMPLE_ID, method="tools/call", params=call)
        self._around_ids = request.rsplit(b"%d" % _SAMPLE_ID, 2)

    def _send_call(self) -> None:
        self._id = next(_request_ids)
        self._sent = time.perf_counter()
        self._transport.write((b"%d" % self._id).join(self._around_ids))

    def _on_answer(self) -> None:
        seconds = time.perf_counter() - self._sent
        text = self._scenario.answer % f"{self._id}{self._padding}"
        check_echo(self._take_body(), self._id, text)
        if self._again(seconds):
            self._send_call()
        else:
            self._finish()

    async def _post(self, **message: Any) -> dict[bytes, bytes]:
        """Returns the response's headers."""
        headers: dict[bytes, bytes] = {}
        answered = self._expect(
            on_header=lambda name, value: headers.update({name.lower(): value}),
            on_body=self._chunks.append,
            on_message_complete=self._finish,
        )
        self._transport.write(self._request(**message))
        await answered
        return headers

    def _request(self, **message: Any) -> bytes:
        body = msgspec.json.encode({"jsonrpc": "2.0", **message})
        return b"%bContent-Length: %d\r\n\r\n%b" % (self._head, len(body), body)

    def _add_header(self, name: str, value: str) -> None:
        self._head += f"{name}: {value}\r\n".encode()

    def _expect(self, **callbacks: Callable[..., None]) -> asyncio.Future[None]:
        if self._transport.is_closing():
            raise ConnectionError("the server closed the connection")
        self._parser = httptools.HttpResponseParser(SimpleNamespace(**callbacks))
        self._done = asyncio.Future()
        return self._done

    def _take_body(self) -> bytes:
        body = b"".join(self._chunks)
        self._chunks.clear()
        if (status := self._parser.get_status_code()) not in (200, 202):
            raise WrongReplyError(f"HTTP {status}: {body[:500]!r}")
        return body

    def _finish(self) -> None:
        self._take_body()
        self._done.set_result(None)

    def _fail(self, error: BaseException) -> None:
        if not self._done.done():
            self._done.set_exception(error)
