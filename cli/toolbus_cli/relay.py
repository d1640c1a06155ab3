"""`toolbus connect`: carry a host's messages to a remote bridge and back, as they are.

The host and the bridge agree on the protocol. This adds only what HTTP needs and stdio lacks.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import httpx2
import msgspec
from mcp.shared import inbound
from mcp_types import HEADER_MISMATCH, INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR

from toolbus.concurrency.background import Background
from toolbus.model.bounds import MAX_MESSAGE
from toolbus.model.errors import SetupError
from toolbus_bridge.mcp.lines import Lines
from toolbus_cli.remote import Remote, echo

Message = dict[str, Any]

_VERSION = "io.modelcontextprotocol/protocolVersion"
_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_SESSION = "mcp-session-id"
_POST = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
_LOST = "The connection to the bridge was lost, so the request may have taken effect."
_LONGEST_PAUSE = 15.0
_CANCEL_TRIES = 5
_LATE = 3.0
_CALL = "toolbus/call"


@dataclass
class _Request:
    message: Message
    line: bytes
    task: asyncio.Task[None] | None = None
    is_over: bool = False
    """Answered or cancelled, so that the host expects no more."""


def _field(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _modern_version(message: Message) -> Any:
    return _field(message, "params", "_meta", _VERSION)


def _decoded(data: bytes) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return msgspec.json.decode(data)


def _is_answer(message: Any) -> bool:
    return isinstance(message, dict) and "method" not in message and message.get("id") is not None


class Relay:
    def __init__(self, remote: Remote, http: httpx2.AsyncClient, lines: Lines) -> None:
        self._remote, self._http, self._lines = remote, http, lines
        self._streams, self._notices = Background(), Background()
        self._requests: dict[object, _Request] = {}
        self._answered: dict[object, object] = {}
        """What the bridge calls each request that it has just answered."""
        self._session: dict[str, str] = {}
        """The headers that an older client's `initialize` settled."""
        self._schemas: dict[str, Any] = {}
        self._listening: asyncio.Task[None] | None = None

    async def run(self) -> None:
        try:
            async for line in self._lines:
                if line.strip():
                    self._take(line.encode())
            await self._notices.finish(2)
        finally:
            await self._notices.cancel()
            await self._streams.cancel()

    def _take(self, line: bytes) -> None:
        match message := _decoded(line):
            case {"method": str(), "id": str() | int() as number}:
                request = self._requests[number] = _Request(message, line)
                request.task = self._streams.spawn(self._ask(request))
            case {"method": "notifications/cancelled", "params": {"requestId": str() | int() as n}}:
                if n in self._requests:
                    self._notices.spawn(self._cancel(self._requests[n], line))
                if n in self._answered:
                    self._notices.spawn(self._take_back(self._answered.pop(n)))
            case {"method": "notifications/initialized"} if self._session:
                self._listening = self._listening or self._streams.spawn(self._listen())
            case {"method": str()} | {"result": _} | {"error": _}:
                if self._session:  # The newer protocol has no such messages over HTTP.
                    self._notices.spawn(self._tell(line))
            case None:
                self._refuse(None, PARSE_ERROR, "Parse error")
            case _:
                self._refuse(None, INVALID_REQUEST, "Send one JSON-RPC message on each line.")

    async def _ask(self, request: _Request) -> None:
        number, problem = request.message["id"], _LOST
        try:
            if not await self._exchange(request, may_repeat=True):
                await self._list_tools(request.message)
                await self._exchange(request, may_repeat=False)
        except SetupError as refusal:
            problem = str(refusal)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            problem = self._remote.unreachable(error)
        except (httpx2.HTTPError, OSError) as error:
            if request.message["method"] in ("initialize", "server/discover"):
                problem = self._remote.unreachable(error)
        finally:
            if self._requests.get(number) is request:
                del self._requests[number]
        if not request.is_over:
            echo(problem, err=True)
            self._refuse(number, INTERNAL_ERROR, problem)

    async def _exchange(self, request: _Request, may_repeat: bool) -> bool:
        """False if the bridge ran nothing, for want of the headers that mirror arguments."""
        method = request.message["method"]
        async with self._post(request.line, self._headers(request.message)) as response:
            async for data in self._messages(response):
                if _is_answer(answer := _decoded(data)):
                    is_mismatch = _field(answer, "error", "code") == HEADER_MISMATCH
                    if is_mismatch and may_repeat and response.is_error and method == "tools/call":
                        return False
                    self._learn(method, answer.get("result"), response)
                    self._note_answer(request, answer)
                self._write(data)
        return True

    def _note_answer(self, request: _Request, answer: Message) -> None:
        if request.message["method"] == "tools/call":
            number = known_as = request.message["id"]
            if _SESSION not in self._session or _modern_version(request.message):
                known_as = _field(answer, "result", "_meta", _CALL, "id")
            if request.is_over:
                self._notices.spawn(self._take_back(known_as))
            else:
                self._answered[number] = known_as
                asyncio.get_running_loop().call_later(_LATE, self._answered.pop, number, None)
        request.is_over = True

    async def _take_back(self, known_as: object) -> None:
        """The host's cancellation crossed with the answer, which the bridge must keep for it."""
        notice = {"method": "notifications/cancelled", "params": {"requestId": known_as}}
        await self._tell(msgspec.json.encode({"jsonrpc": "2.0", **notice}))

    def _post(
        self, body: bytes, headers: dict[str, str]
    ) -> contextlib.AbstractAsyncContextManager[httpx2.Response]:
        return self._http.stream("POST", "/mcp", content=body, headers=_POST | headers)

    async def _messages(self, response: httpx2.Response) -> AsyncIterator[bytes]:
        """Raises SetupError for a refusal that is no JSON-RPC answer."""
        if response.headers.get("content-type", "").startswith("text/event-stream"):
            async for event in httpx2.EventSource(response, max_event_size=2 * MAX_MESSAGE):
                if event.data:
                    yield event.data.encode()
        elif _is_answer(_decoded(body := await response.aread())):
            yield body
        elif response.status_code in (502, 504):  # From a proxy, which may have passed it on.
            raise SetupError(_LOST)
        elif response.status_code != 202:
            raise SetupError(self._remote.refusal(response.status_code, body))

    def _headers(self, message: Message) -> dict[str, str]:
        method, params = message["method"], message.get("params")
        if not isinstance(version := _modern_version(message), str):
            return {} if method == "initialize" else self._session
        key = "taskId" if method.startswith("tasks/") else inbound.NAME_BEARING_METHODS.get(method)
        plain = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
        if key and isinstance(name := _field(params, key), str):
            plain[inbound.MCP_NAME_HEADER] = name
        headers = {header: inbound.encode_header_value(value) for header, value in plain.items()}
        schema = self._schemas.get(plain.get(inbound.MCP_NAME_HEADER, ""))
        if method == "tools/call" and isinstance(arguments := _field(params, "arguments"), dict):
            headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), arguments)
        return headers

    def _learn(self, method: str, result: Any, response: httpx2.Response) -> None:
        if method == "initialize" and (version := _field(result, "protocolVersion")):
            self._session = {inbound.MCP_PROTOCOL_VERSION_HEADER: version}
            if session := response.headers.get(_SESSION):
                self._session[_SESSION] = session
        elif method == "tools/list":
            for tool in _field(result, "tools") or ():
                self._schemas[tool["name"]] = tool.get("inputSchema")

    async def _list_tools(self, call: Message) -> None:
        """A host on stdio need not list a tool before it calls it."""
        meta = {_VERSION: _modern_version(call), _CAPABILITIES: {}}
        page: Message | None = {}
        while page is not None:
            listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
            message = listing | {"params": {"_meta": meta, **page}}
            page = None
            async with self._post(msgspec.json.encode(message), self._headers(message)) as response:
                async for data in self._messages(response):
                    self._learn("tools/list", result := _field(_decoded(data), "result"), response)
                    if cursor := _field(result, "nextCursor"):
                        page = {"cursor": cursor}

    async def _cancel(self, request: _Request, line: bytes) -> None:
        assert request.task is not None
        request.is_over = True
        # In the newer protocol it is the closed stream that cancels.
        if not _modern_version(request.message):
            # On a connection of its own, the notice can overtake its request.
            for _ in range(_CANCEL_TRIES):
                await self._tell(line)
                if (await asyncio.wait([request.task], timeout=0.5))[0]:
                    break
        request.task.cancel()

    async def _tell(self, line: bytes) -> None:
        try:
            async with self._post(line, self._session) as response:
                if not response.is_success:
                    echo(
                        self._remote.refusal(response.status_code, await response.aread()), err=True
                    )
        except (httpx2.HTTPError, OSError) as error:
            echo(self._remote.unreachable(error), err=True)

    async def _listen(self) -> None:
        """An older client's stream of changes, opened again whenever it ends."""
        await self._tell(b'{"jsonrpc":"2.0","method":"notifications/initialized"}')
        pause, is_first = 0.25, True
        while True:
            headers = self._session | {"accept": "text/event-stream"}
            with contextlib.suppress(httpx2.HTTPError, OSError, SetupError):
                async with self._http.stream("GET", "/mcp", headers=headers) as response:
                    if response.is_success and not is_first:
                        pause = 0.25
                        for name in ("tools", "prompts", "resources"):  # They may have, meanwhile.
                            self._send({"method": f"notifications/{name}/list_changed"})
                    async for data in self._messages(response):
                        self._write(data)
            await asyncio.sleep(pause)
            pause, is_first = min(2 * pause, _LONGEST_PAUSE), False

    def _refuse(self, number: object, code: int, reason: str) -> None:
        self._send({"id": number, "error": {"code": code, "message": reason}})

    def _send(self, message: Message) -> None:
        self._write(msgspec.json.encode({"jsonrpc": "2.0", **message}))

    def _write(self, data: bytes) -> None:
        # In JSON, a line break can only be white space.
        unsent = memoryview(data.translate(None, b"\r\n") + b"\n")
        try:
            while unsent:
                unsent = unsent[os.write(1, unsent) :]
        except BrokenPipeError:
            self._lines.end()


def run_relay(remote: Remote) -> None:
    async def main() -> None:
        async with remote.async_client(limits=httpx2.Limits(max_connections=None)) as http:
            await Relay(remote, http, Lines()).run()

    os.set_blocking(1, True)
    asyncio.run(main())
