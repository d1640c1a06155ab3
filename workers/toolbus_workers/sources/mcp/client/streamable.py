"""A mounted server over Streamable HTTP, in both protocol eras.

The SDK's transport is not used because it merges all response streams into one, and only the stream
tells which call a question or a log message belongs to.
"""

import asyncio
import contextlib
import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import httpx2
import msgspec
from mcp.shared import inbound

from toolbus_workers.model.library import INTERNAL_ERROR, METHOD_NOT_FOUND
from toolbus_workers.sources.mcp.client.http import (
    EVENTS,
    HttpClient,
    Outgoing,
    TooLargeError,
    UnreachableError,
    answer_with_error,
    has_events,
    read_body,
    read_events,
    refusal,
)
from toolbus_workers.sources.mcp.client.peer import (
    BusyError,
    Peer,
    UpstreamLostError,
    parse,
)

log = logging.getLogger(__name__)

_VERSION = "io.modelcontextprotocol/protocolVersion"
_OPEN_ENDED = ("subscriptions/listen", "server/discover")
_MAX_FAILED_RESUMES = 3


def _routing_headers(message: Outgoing, schemas: Mapping[str, Any]) -> dict[str, str]:
    method, params = message["method"], message.get("params") or {}
    headers = {inbound.MCP_METHOD_HEADER: inbound.encode_header_value(method)}
    key = "taskId" if method.startswith("tasks/") else inbound.NAME_BEARING_METHODS.get(method)
    if not isinstance(name := params.get(key), str):
        return headers
    headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
    schema = schemas.get(name) if method == "tools/call" else None
    mirrored = inbound.x_mcp_header_map(schema)
    if mirrored and not inbound.find_invalid_x_mcp_header(schema):
        arguments = msgspec.json.decode(msgspec.json.encode(params.get("arguments", {})))
        if isinstance(arguments, dict):
            headers |= inbound.mcp_param_headers(mirrored, arguments)
    return headers


def _modern_version(message: Outgoing) -> str | None:
    version = ((message.get("params") or {}).get("_meta") or {}).get(_VERSION)
    return version if isinstance(version, str) else None


@dataclass
class _Stream:
    """The events of one request, or of none, across the connections that carry them."""

    request_id: int | None
    is_resumable: bool = True
    last_event: str = ""
    pause: float = 1.0
    is_answered: bool = False

    @property
    def can_resume(self) -> bool:
        return bool(self.last_event) and self.is_resumable


class StreamableHttp:
    def __init__(
        self,
        client: HttpClient,
        peer: Peer,
        fall_back: Callable[[Outgoing], None] | None,
        longest_pause: float = 0,
    ) -> None:
        """While the event stream fails, the pause between tries doubles up to `longest_pause`."""
        self._longest_pause = longest_pause
        self._client, self._peer, self._fall_back = client, peer, fall_back
        self._session_id: str | None = None
        self._opening: asyncio.Task[None] | None = None
        self._listener: asyncio.Task[None] | None = None
        self._requests: dict[int, tuple[asyncio.Task[None], Outgoing]] = {}
        self._trouble: str | None = None
        peer.can_keep_state = False

    def send(self, message: Outgoing) -> None:
        spawn, method = self._client.tasks.spawn, message.get("method")
        if method and "id" in message:
            task = spawn(self._request(message))
            self._requests[message["id"]] = (task, message)
            task.add_done_callback(lambda done: self._forget(message["id"], done))
        elif method == "notifications/initialized":
            self._opening = spawn(self._open(message))
        elif method == "notifications/cancelled":
            spawn(self.cancel(message))
        else:
            spawn(self.tell(message))

    async def end(self) -> None:
        if self._session_id:
            with contextlib.suppress(UpstreamLostError, TimeoutError):
                async with asyncio.timeout(2), self._client.request("DELETE", self._headers()):
                    pass

    def _headers(self, message: Outgoing | None = None) -> dict[str, str]:
        if message and (version := _modern_version(message)):
            routing = _routing_headers(message, self._peer.input_schemas)
            return {
                inbound.MCP_PROTOCOL_VERSION_HEADER: inbound.encode_header_value(version),
                **routing,
            }
        if message and message.get("method") == "initialize":
            return {}
        known = {
            inbound.MCP_PROTOCOL_VERSION_HEADER: self._peer.protocol,
            "mcp-session-id": self._session_id,
        }
        return {name: value for name, value in known.items() if value}

    async def _open(self, initialized: Outgoing) -> None:
        await self._post(initialized)
        # What the server says outside a call is lost until this stream is open. But some servers
        # send no headers before the first event.
        listening = asyncio.Event()
        if self._listener:  # It belongs to an earlier handshake.
            self._listener.cancel()
        self._listener = self._client.tasks.spawn(self._listen(listening))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(listening.wait(), 1)

    async def _opened(self) -> None:
        if self._opening and not self._opening.done():
            await asyncio.wait([self._opening])

    async def tell(self, message: Outgoing) -> bool:
        """Whether the message was delivered."""
        await self._opened()
        return await self._post(message)

    async def _post(self, message: Outgoing) -> bool:
        try:
            async with self._client.request("POST", self._headers(message), message) as response:
                if not response.is_success:
                    raise refusal(response)
        except UpstreamLostError as error:
            self._peer.note_undelivered(message, error)
            return False
        return True

    async def cancel(self, notice: Outgoing) -> bool:
        """False if the server had to be told, and could not be."""
        if running := self._requests.get(notice["params"]["requestId"]):
            running[0].cancel()
            # In the older era a closed stream cancels nothing.
            if not _modern_version(running[1]):
                return await self.tell(notice)
        return True

    async def _request(self, message: Outgoing) -> None:
        await self._opened()
        stream = _Stream(message["id"], is_resumable=not _modern_version(message))
        try:
            try:
                await self._exchange(message, stream)
            except UpstreamLostError as error:
                if isinstance(error, TooLargeError) or not stream.can_resume:
                    raise
            if stream.can_resume:
                await self._resume(stream)
            if not stream.is_answered:
                raise UpstreamLostError("its response ended without an answer")
        except UpstreamLostError as error:
            if not stream.is_answered:
                self._peer.fail(message["id"], error)
            if isinstance(error, UnreachableError):
                self._trouble = str(error)
        except Exception:
            self._peer.fail(message["id"], UpstreamLostError("its response could not be read"))
            raise

    async def _exchange(self, message: Outgoing, stream: _Stream) -> None:
        async with self._client.request("POST", self._headers(message), message) as response:
            if response.is_success:
                self._trouble = None
                if message["method"] == "initialize":
                    self._session_id = response.headers.get("mcp-session-id")
                    self._peer.can_keep_state = bool(self._session_id)
            if has_events(response):
                await self._read(response, stream)
                return
            body = await read_body(response)
        if not response.is_success:
            await self._refused(message, response, body)
        elif parse(body).answers(stream.request_id):
            self._peer.receive(body, stream.request_id)
        elif message["method"] == "server/discover":
            answer_with_error(self._peer, message["id"], METHOD_NOT_FOUND, "No answer in MCP.")
        else:
            raise UpstreamLostError(f"it answered HTTP {response.status_code}, but not in MCP")
        stream.is_answered = True

    async def _refused(self, message: Outgoing, response: httpx2.Response, body: bytes) -> None:
        status, refused = response.status_code, refusal(response)
        if isinstance(refused, BusyError):
            raise refused  # Whatever its body says. Nor does it tell the server's era.
        head, method, number = parse(body), message["method"], message["id"]
        error = head.error if isinstance(head.error, dict) else {}
        is_its_answer = bool(error) and head.answers(number)
        if method == "server/discover" and status not in (502, 503, 504) and not is_its_answer:
            answer_with_error(self._peer, number, METHOD_NOT_FOUND, str(refused))
        elif self._is_forgotten(status, body) and not (is_its_answer and await self._is_known()):
            raise UnreachableError(self._lose_session())
        elif is_its_answer and status != 401:
            self._peer.receive(body, number)
        elif method == "initialize" and self._fall_back and status in (400, 404, 405):
            self._fall_back(message)
        elif status in (401, 404, 405):
            raise UnreachableError(str(refused))
        elif status in (400, 413, 422):  # Sending it again would not help.
            words = f"The server refused the request with HTTP {status}. {error.get('message', '')}"
            answer_with_error(self._peer, number, INTERNAL_ERROR, words.strip())
        else:
            raise refused

    def _is_forgotten(self, status: int, body: bytes) -> bool:
        # The specification says 404. Many servers copy an example that says 400.
        says_so = status == 400 and re.search(rb"(?i)session|not initialized", body[:1000])
        return bool(self._session_id and (status == 404 or says_so))

    async def _is_known(self) -> bool:
        """Whether the session still works, so that an error about "a session" was a tool's own."""
        ping = {"jsonrpc": "2.0", "id": self._peer.new_id(), "method": "ping"}
        try:
            async with self._client.request("POST", self._headers(), ping) as response:
                return response.status_code not in (400, 404)
        except UpstreamLostError:
            return True

    def _lose_session(self) -> str:
        self._trouble = reason = "it no longer knows the session"
        asyncio.get_running_loop().call_later(2, self._peer.close, reason)
        return reason

    def _forget(self, request_id: int, task: asyncio.Task[None]) -> None:
        # A host may use an id again as soon as it has the answer, before the stream has closed.
        if (running := self._requests.get(request_id)) and running[0] is task:
            del self._requests[request_id]
        self._close_if_troubled()

    def _close_if_troubled(self) -> None:
        """Closing makes every open request's outcome unknown, so let each find out its own."""
        if self._trouble and all(
            each["method"] in _OPEN_ENDED for _, each in self._requests.values()
        ):
            self._peer.close(self._trouble)

    async def _read(self, response: httpx2.Response, stream: _Stream) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as patience:
                async for event in read_events(response):
                    if event.id.isascii() and event.id.isprintable():
                        stream.last_event = event.id or stream.last_event
                    stream.pause = stream.pause if event.retry is None else event.retry / 1000
                    if event.event == "message" and (data := event.data.encode()):
                        self._peer.receive(data, stream.request_id)
                        if stream.request_id is not None and parse(data).answers(stream.request_id):
                            # Reading to the end frees the connection for the next request.
                            stream.is_answered = True
                            patience.reschedule(asyncio.get_running_loop().time() + 1)

    def _get(self, stream: _Stream) -> contextlib.AbstractAsyncContextManager[httpx2.Response]:
        place = {"last-event-id": stream.last_event} if stream.last_event else {}
        return self._client.request("GET", self._headers() | EVENTS | place)

    async def _resume(self, stream: _Stream) -> None:
        failures = 0
        while not stream.is_answered and failures < _MAX_FAILED_RESUMES:
            await asyncio.sleep(max(stream.pause, 0.05))
            failures += 1
            try:
                async with self._get(stream) as response:
                    if has_events(response):
                        failures = 0
                        await self._read(response, stream)
            except TooLargeError:
                raise
            except UpstreamLostError as error:
                log.debug("A response was not resumed: %s.", error)

    async def _listen(self, listening: asyncio.Event) -> None:
        stream, has_worked, pause = _Stream(None), False, 0.0
        while True:
            try:
                async with self._get(stream) as response:
                    listening.set()
                    status = response.status_code
                    if has_events(response):
                        has_worked, pause = True, 0.0
                        await self._read(response, stream)
                    elif has_worked and self._is_forgotten(status, await read_body(response)):
                        raise UnreachableError(self._lose_session())
                    elif stream.last_event and status == 400:
                        stream.last_event = ""
                    elif status < 500 and status not in (408, 409, 429):
                        return  # The stream is optional.
            except UnreachableError as error:
                self._trouble = str(error)
                self._close_if_troubled()
            except UpstreamLostError as error:
                log.debug("A server's event stream ended: %s.", error)
            pause = max(min(2 * pause, self._longest_pause), stream.pause, 0.05)
            await asyncio.sleep(pause)
