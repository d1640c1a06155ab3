"""A mounted server over Streamable HTTP, in both protocol eras.

The SDK's transport is not used because it merges all response streams into one, and only the stream
tells which call a question or a log message belongs to.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import httpx2
from mcp.shared import inbound

from toolbus_workers.model.library import INTERNAL_ERROR, METHOD_NOT_FOUND
from toolbus_workers.outbound.faults import (
    BusyError,
    TooLargeError,
    UnreachableError,
    UnreadableError,
    UpstreamLostError,
)
from toolbus_workers.outbound.http import refusal
from toolbus_workers.sources.mcp.client.framing import id_of_reply, split
from toolbus_workers.sources.mcp.client.peer import NOT_MCP, Message, Peer, parse
from toolbus_workers.sources.mcp.client.remote.http import (
    EVENTS,
    HttpClient,
    Outgoing,
    answer_with_error,
    has_events,
    read_body,
    read_events,
)
from toolbus_workers.sources.mcp.client.remote.modern_headers import modern_headers, modern_version
from toolbus_workers.sources.mcp.client.remote.session_check import Finding, Reply, SessionCheck

log = logging.getLogger(__name__)

_OPEN_ENDED = ("subscriptions/listen", "server/discover")
_MAX_FAILED_RESUMES = 3
_NO_STREAM = "%s gives no event stream (HTTP %d), so changes to its lists go unnoticed."


@dataclass
class _Stream:
    """The events of one request, or of none, across the connections that carry them."""

    request_id: int | None
    is_resumable: bool = True
    last_event: str = ""
    pause: float = 1.0
    has_result: bool = False
    reply: Reply | None = None
    """What came in place of a result. It is held back, since it may be about the session."""

    @property
    def is_answered(self) -> bool:
        if self.has_result or not self.reply:
            return self.has_result
        return bool(self.reply.error) or id_of_reply(self.reply.data) == self.request_id

    def is_failed_by(self, message: Message) -> bool:
        """A server that refuses a request unread gives its error no id, or one that it made up."""
        if self.request_id is None or message.method or message.error is None:
            return False
        return message.answers(self.request_id) or not str(message.id).isdigit()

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
        self._check = SessionCheck(peer.new_id, self._probe)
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
        if message and (version := modern_version(message)):
            return modern_headers(message, version, self._peer.input_schemas)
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
            if not modern_version(running[1]):
                return await self.tell(notice)
        return True

    async def _request(self, message: Outgoing) -> None:
        await self._opened()
        stream = _Stream(message["id"], is_resumable=not modern_version(message))
        try:
            await self._exchange(message, stream)
            if stream.can_resume:
                await self._resume(stream)
            if stream.has_result:
                self._check.note_success(message)
            elif stream.reply:
                await self._settle(message, stream.reply)
            else:
                raise UpstreamLostError("its response ended without an answer")
        except UpstreamLostError as error:
            if not stream.has_result:
                self._peer.fail(message["id"], error)
            if isinstance(error, UnreachableError):
                self._trouble = str(error)
        except Exception:
            self._peer.fail(message["id"], UpstreamLostError("its response could not be read"))
            raise

    async def _exchange(self, message: Outgoing, stream: _Stream) -> None:
        try:
            async with self._client.request("POST", self._headers(message), message) as response:
                if response.is_success:
                    self._trouble = None
                    if message["method"] == "initialize":
                        self._session_id = response.headers.get("mcp-session-id")
                        self._peer.can_keep_state = bool(self._session_id)
                if has_events(response):
                    await self._read(response, stream)
                elif response.is_success:
                    stream.reply = Reply(response)
                    self._take(await read_body(response), response, stream)
                else:
                    stream.reply = Reply(response, split(await read_body(response))[0])
        except UpstreamLostError as error:
            may_resume = stream.can_resume and not isinstance(error, TooLargeError)
            if not (stream.is_answered or may_resume):
                raise

    async def _probe(self, message: Outgoing) -> Reply | None:
        await self._exchange(message, stream := _Stream(message["id"], is_resumable=False))
        return None if stream.has_result else stream.reply

    async def _settle(self, message: Outgoing, reply: Reply) -> None:
        """Answer a request that has got no result, or raise what it has met."""
        status, method, number = reply.status, message["method"], message["id"]
        refused = None if reply.response.is_success else refusal(reply.response)
        if isinstance(refused, BusyError):
            raise refused  # Whatever its body says. Nor does it tell the server's era.
        is_its_answer = bool(reply.error) and reply.message.answers(number)
        if (finding := await self._check.explain(method, reply)) is not Finding.OWN_FAULT:
            self._give_up(reply)
            was_unread = refused and not (refused.was_sent or is_its_answer)
            if was_unread or finding is Finding.TURNED_AWAY:
                raise UnreachableError(reply.reason)
            if finding is Finding.IN_DOUBT or not is_its_answer:
                raise UpstreamLostError(reply.reason)

        is_away = status in (502, 503, 504) and not reply.speaks_of_session
        if is_its_answer and status != 401:
            self._peer.receive(reply.data, number)
        elif method == "server/discover" and not is_away:
            answer_with_error(self._peer, number, {"code": METHOD_NOT_FOUND})
        elif method == "initialize" and self._fall_back and status in (400, 404, 405):
            self._fall_back(message)
        elif status in (400, 413, 422):  # Sending it again would not help.
            said = reply.error.get("message", "")
            words = f"The server refused the request with HTTP {status}. {said}".strip()
            answer_with_error(self._peer, number, {"code": INTERNAL_ERROR, "message": words})
        elif refused:
            raise refused
        elif reply.error:
            answer_with_error(self._peer, number, reply.error)
        elif id_of_reply(reply.data) == number:
            raise UnreadableError
        elif not (status == 202 and await self._is_answered_on_event_stream(number)):
            raise UpstreamLostError(f"it answered HTTP {status}, but not in MCP")

    async def _is_answered_on_event_stream(self, number: int) -> bool:
        """Some servers only accept a request, and answer it as they did over HTTP+SSE."""
        if not (answer := self._peer.awaited(number)) or not self._listener:
            return False
        either: list[asyncio.Future[Any]] = [answer, self._listener]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return answer.done()

    def _give_up(self, reply: Reply) -> None:
        """The server takes no request. Without the session, those it has begun may never end."""
        self._trouble = reply.reason
        if reply.has_ended_session:
            asyncio.get_running_loop().call_later(2, self._peer.close, reply.reason)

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
                async for event in read_events(response, is_shared=stream.request_id is None):
                    if event.id.isascii() and event.id.isprintable():
                        stream.last_event = event.id or stream.last_event
                    stream.pause = stream.pause if event.retry is None else event.retry / 1000
                    if event.event == "message" and event.data:
                        self._take(event.data.encode(), response, stream)
                    if stream.is_answered and patience.when() is None:
                        # Reading to the end frees the connection for the next request.
                        seconds = 1 if stream.has_result else 0.1
                        patience.reschedule(asyncio.get_running_loop().time() + seconds)

    def _take(self, frame: bytes, response: httpx2.Response, stream: _Stream) -> None:
        for data in split(frame):
            message = parse(data)
            is_unreadable = message is NOT_MCP and stream.request_id is not None
            if stream.is_failed_by(message) or (is_unreadable and not stream.is_answered):
                stream.reply = Reply(response, data)
            else:
                self._peer.receive(data, stream.request_id)
                if stream.request_id is not None and message.answers(stream.request_id):
                    stream.has_result = True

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
                    elif has_worked and (reply := await self._as_sign_of_loss(response)):
                        self._give_up(reply)
                        raise UnreachableError(reply.reason)
                    elif stream.last_event and status == 400:
                        stream.last_event = ""
                    else:
                        if not pause and status != 405:
                            log.info(_NO_STREAM, self._peer.name, status)
                        if status < 500 and status not in (408, 409, 429):
                            return  # The stream is optional.
            except UnreachableError as error:
                self._trouble = str(error)
                self._close_if_troubled()
            except UpstreamLostError as error:
                log.debug("A server's event stream ended: %s.", error)
            pause = max(min(2 * pause, self._longest_pause), stream.pause, 0.05)
            await asyncio.sleep(pause)

    async def _as_sign_of_loss(self, response: httpx2.Response) -> Reply | None:
        """None if it is only the event stream that the server refuses."""
        reply = Reply(response, split(await read_body(response))[0])
        return None if await self._check.explain("GET", reply) is Finding.OWN_FAULT else reply
