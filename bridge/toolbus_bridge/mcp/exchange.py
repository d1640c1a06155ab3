"""One HTTP request's body and response, straight on ASGI."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec
from starlette.types import Message, Receive, Send

from toolbus.concurrency.background import Background
from toolbus.concurrency.timers import Alarm, Alarms
from toolbus.model.bounds import MAX_MESSAGE

PING_EVERY = 15.0
MAX_BODY = MAX_MESSAGE
IS_CLOSED = "toolbus.is_closed"
"""In a request's state, a function that says whether its connection is closed."""
_WATCH_AFTER = 0.5
_SENT_AT_ONCE = 64 * 1024
_JSON = (b"content-type", b"application/json")
_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class BodyTooLargeError(Exception):
    pass


async def read_body(receive: Receive, declared_length: str | None) -> bytes | None:
    """The whole body, or None if the client went away."""
    if declared_length and int(declared_length) > MAX_BODY:
        raise BodyTooLargeError
    chunks, size = [], 0
    while (message := await receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        if (size := size + len(chunks[-1])) > MAX_BODY:
            raise BodyTooLargeError
        if not message.get("more_body"):
            return b"".join(chunks)
    return None


async def send_json(send: Send, status: int, body: object, *extra: tuple[bytes, bytes]) -> None:
    data = msgspec.json.encode(body)
    await send(_json_head(status, data, *extra))
    await send({"type": "http.response.body", "body": data})


def _json_head(status: int, data: bytes, *extra: tuple[bytes, bytes]) -> Message:
    headers = [_JSON, (b"content-length", b"%d" % len(data)), *extra]
    return {"type": "http.response.start", "status": status, "headers": headers}


async def send_error(send: Send, status: int, code: int, message: str) -> None:
    error = {"code": code, "message": message}
    await send_json(send, status, {"jsonrpc": "2.0", "id": None, "error": error})


class Exchange:
    """Answers with plain JSON, unless a notification or a long wait makes it an event stream."""

    def __init__(self, receive: Receive, send: Send, can_stream: bool) -> None:
        self._receive = receive
        self._send = send
        self.can_stream = can_stream
        self._is_streaming = False
        self._timer: Alarm | None = None
        self._watcher: asyncio.Task[None] | None = None
        self.before_end: list[Callable[[], None]] = []
        """What to do when nothing but the last of the answer is left to send."""

    def watch(
        self, alarms: Alarms, background: Background, on_disconnect: Callable[[], object]
    ) -> None:
        """Notice a disconnect, and keep proxies from closing a quiet response."""

        def start() -> None:
            self._watcher = background.spawn(self._watch(on_disconnect))

        # Most calls are over before a task would be worth its cost.
        self._timer = alarms.after(_WATCH_AFTER, start)

    def stop_watching(self) -> None:
        for pending in (self._timer, self._watcher):
            if pending:
                pending.cancel()
        self._timer = self._watcher = None  # Each leads back here, and would keep the request.

    async def _watch(self, on_disconnect: Callable[[], object]) -> None:
        is_disconnected = False
        while not is_disconnected:
            try:
                async with asyncio.timeout(PING_EVERY):
                    is_disconnected = (await self._receive())["type"] == "http.disconnect"
            except TimeoutError:
                await self.ping()
        on_disconnect()

    async def ping(self) -> None:
        if self.can_stream:
            await self._write(b": ping\n\n")

    async def send(self, message: dict[str, Any]) -> None:
        await self._write(_event(message))

    async def finish(self, message: object, status: int = 200) -> None:
        self.stop_watching()
        data = _event(message) if self._is_streaming else msgspec.json.encode(message)
        if not self._is_streaming:
            await self._send(_json_head(status, data))
        if len(data) > _SENT_AT_ONCE:
            # The second of these waits until the client has taken the first, or has gone.
            for part in (data[:-1], b""):
                await self._send({"type": "http.response.body", "body": part, "more_body": True})
            data = data[-1:]
        for action in self.before_end:
            action()
        await self._send({"type": "http.response.body", "body": data})

    async def finish_unanswered(self) -> None:
        self.stop_watching()
        if self.can_stream:
            await self._write(b"", more=False)
        else:
            await self._send({"type": "http.response.start", "status": 202, "headers": []})
            await self._send({"type": "http.response.body"})

    async def _write(self, data: bytes, more: bool = True) -> None:
        if not self._is_streaming:
            self._is_streaming = True
            await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM})
        await self._send({"type": "http.response.body", "body": data, "more_body": more})


def _event(message: object) -> bytes:
    # In raw JSON from a mounted server, a line break can only be white space.
    return b"event: message\ndata: %b\n\n" % msgspec.json.encode(message).translate(None, b"\r\n")
