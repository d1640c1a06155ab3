"""One HTTP request's body and response, straight on ASGI."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec
from starlette.types import Message, Receive, Send

from toolbus.concurrency.background import Background
from toolbus.concurrency.timers import Alarm, Alarms

PING_EVERY = 15.0
IS_CLOSED = "toolbus.is_closed"
"""In a request's state, a function that says whether its connection is closed."""
_WATCH_AFTER = 0.5
_SENT_AT_ONCE = 64 * 1024
_PART = 256 * 1024
JSON = (b"content-type", b"application/json")
_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


def in_parts(send: Send) -> Send:
    """Sends a large body as its client takes it, so the request lasts as long as its memory."""

    async def sending(message: Message) -> None:
        if len(body := message.get("body", b"")) > _SENT_AT_ONCE:
            message = {**message, "body": await _send_all_but_the_end(send, body)}
        await send(message)

    return sending


async def _send_all_but_the_end(send: Send, data: bytes) -> bytes:
    """Each part waits until the client has taken the one before, or has gone."""
    end = len(data) - 1
    for start in (*range(0, end, _PART), end):
        part = data[start : min(start + _PART, end)]
        await send({"type": "http.response.body", "body": part, "more_body": True})
    return data[end:]


async def send_json(send: Send, status: int, body: object, *extra: tuple[bytes, bytes]) -> None:
    data = msgspec.json.encode(body)
    await send(_json_head(status, data, *extra))
    await send({"type": "http.response.body", "body": data})


def _json_head(status: int, data: bytes, *extra: tuple[bytes, bytes]) -> Message:
    headers = [JSON, (b"content-length", b"%d" % len(data)), *extra]
    return {"type": "http.response.start", "status": status, "headers": headers}


async def send_error(
    send: Send, status: int, code: int, message: str, *extra: tuple[bytes, bytes]
) -> None:
    error = {"code": code, "message": message}
    await send_json(send, status, {"jsonrpc": "2.0", "id": None, "error": error}, *extra)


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
        del message  # A slow client would keep a large result in memory twice.
        if not self._is_streaming:
            await self._send(_json_head(status, data))
        await self.end(data)

    async def end(self, data: bytes) -> None:
        if len(data) > _SENT_AT_ONCE:
            data = await _send_all_but_the_end(self._send, data)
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
