"""Read a request's body, once there is room for it."""

import asyncio
import contextlib
import re
import time

from mcp_types import INTERNAL_ERROR, INVALID_REQUEST
from starlette.types import Message, Receive, Send

from toolbus.concurrency.room import SMALL, NoRoomError, Room, Rooms
from toolbus.model.bounds import MAX_CONTAINERS, MAX_MESSAGE, MAX_PAYLOAD, estimate_parsed
from toolbus_bridge.mcp.exchange import send_error
from toolbus_bridge.model.client import Client

MAX_WAIT = 60.0
"""For how long a request waits for room, in all."""
_TURN_SECONDS, _TURN_BYTES = 0.5, 256 * 1024
"""Room stays set aside for the rest of a body while so many seconds bring so many bytes."""
_TOO_LONG = f"The request is over the limit of {MAX_PAYLOAD >> 20} MiB."
_TOO_MANY = f"The request is over the limit of {MAX_CONTAINERS:,} arrays and objects."
_NO_ROOM = "The bridge is busy with other large calls; this request did not run; try again in 5 s."
_NAME = re.compile(rb'"name"\s*:\s*"([\w./-]{1,128})"')

Body = bytes | bytearray


class _TooLargeError(Exception):
    pass


def tool_in(start: Body) -> str:
    """A guess from the start of a request, which only decides whose share of a room it uses."""
    found = _NAME.search(start, 0, SMALL)
    return found[1].decode() if found else ""


async def read_body(receive: Receive, send: Send, client: Client, rooms: Rooms) -> Body | None:
    """The whole body, with room to parse it. None if it was refused, or the client went away."""
    length = int(client.headers.get("content-length") or MAX_MESSAGE)
    if length > MAX_MESSAGE:
        await send_error(send, 413, INVALID_REQUEST, _TOO_LONG)
        return None
    start = b""
    while len(start) <= SMALL:
        if (message := await receive())["type"] != "http.request":
            return None
        start += bytes(message["body"])
        if not message["more_body"]:
            if len(start) <= SMALL:
                return start
            length = len(start)
    upload = _Upload(receive, client, start, message["more_body"])
    del start, message  # Thousands may wait below.
    try:
        return await upload.read(rooms, length)
    except _TooLargeError as error:
        await send_error(send, 413, INVALID_REQUEST, str(error))
    except NoRoomError:
        rooms.arguments.shrink()
        await upload.refuse(send)
    return None


class _Upload:
    def __init__(self, receive: Receive, client: Client, start: bytes, has_more: bool) -> None:
        self._receive = receive
        self._client = client
        self._tool = client.headers.get("mcp-name") or tool_in(start)
        self._body = bytearray(start)
        self._has_more = has_more
        self._is_gone = False
        self._waited = 0.0

    async def read(self, rooms: Rooms, length: int) -> Body | None:
        """An upload that slows down keeps only the room that it has filled, and waits again.

        Such uploads cannot block each other, since the last to go on had room for all of its body.
        """
        body, loop = self._body, asyncio.get_running_loop()
        while self._has_more:
            await self._take(rooms.arguments, length)
            turn = loop.call_later(_TURN_SECONDS, lambda: rooms.arguments.shrink(len(body)))
            enough = len(body) + _TURN_BYTES
            try:
                while self._has_more and len(body) < enough and loop.time() < turn.when():
                    body.extend(await self._next())
            finally:
                turn.cancel()
            if len(body) > MAX_MESSAGE:
                raise _TooLargeError(_TOO_LONG)
        if self._is_gone:
            return None
        await self._take(rooms.arguments, len(body))
        if (parsed := estimate_parsed(body)).containers > MAX_CONTAINERS:
            raise _TooLargeError(_TOO_MANY)
        await self._take(rooms.parsed, parsed.size)
        return None if self._waited > _TURN_SECONDS and await self._has_left() else body

    async def _take(self, room: Room, size: int) -> None:
        began = time.monotonic()
        await room.take(self._client.caller, self._tool, size, MAX_WAIT - self._waited)
        self._waited += time.monotonic() - began

    async def _has_left(self) -> bool:
        """The close of a client that gave up lies behind its body, so only a read finds it."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.005):
                await self._receive()
        return self._client.is_disconnected()

    async def refuse(self, send: Send) -> None:
        """A connection closed in mid-upload is reset, and its client may miss the reason."""

        async def lingering(message: Message) -> None:
            await send({**message, "more_body": True})

        self._body.clear()
        await send_error(lingering, 503, INTERNAL_ERROR, _NO_ROOM, (b"retry-after", b"5"))
        while self._has_more:
            await self._next()
        await send({"type": "http.response.body"})

    async def _next(self) -> bytes:
        message = await self._receive()
        self._has_more, self._is_gone = message.get("more_body", False), "body" not in message
        return bytes(message.get("body", b""))
