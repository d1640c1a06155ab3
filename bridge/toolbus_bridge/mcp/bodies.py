"""Read a request's body, once there is room for it."""

import asyncio
import re

from mcp_types import INTERNAL_ERROR, INVALID_REQUEST
from starlette.types import Message, Receive, Send

from toolbus.concurrency.room import SMALL, NoRoomError, Rooms
from toolbus.model.bounds import MAX_CONTAINERS, MAX_MESSAGE, MAX_PAYLOAD, estimate_parsed
from toolbus_bridge.mcp.exchange import send_error

MAX_WAIT = 60.0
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


async def read_body(
    receive: Receive, send: Send, headers: dict[str, str], caller: str, rooms: Rooms
) -> Body | None:
    """The whole body, with room to parse it. None if it was refused, or the client went away."""
    length = int(headers.get("content-length") or MAX_MESSAGE)
    if length > MAX_MESSAGE:
        await send_error(send, 413, INVALID_REQUEST, _TOO_LONG)
        return None
    start = b""
    while len(start) <= SMALL:
        if (message := await receive())["type"] != "http.request":
            return None
        start += message["body"]
        if not message["more_body"]:
            if len(start) <= SMALL:
                return start
            length = len(start)
    upload = _Upload(receive, start, message["more_body"])
    del start, message  # Thousands may wait below.
    try:
        return await upload.read(
            rooms, caller, headers.get("mcp-name") or tool_in(upload.body), length
        )
    except _TooLargeError as error:
        await send_error(send, 413, INVALID_REQUEST, str(error))
    except NoRoomError:
        rooms.arguments.shrink()
        await upload.refuse(send)
    return None


class _Upload:
    def __init__(self, receive: Receive, start: bytes, has_more: bool) -> None:
        self.body = bytearray(start)
        self._receive = receive
        self._has_more = has_more
        self._is_gone = False

    async def read(self, rooms: Rooms, caller: str, tool: str, length: int) -> Body | None:
        """An upload that slows down keeps only the room that it has filled, and waits again.

        Such uploads cannot block each other, since the last to go on had room for all of its body.
        """
        body, loop = self.body, asyncio.get_running_loop()
        while self._has_more:
            await rooms.arguments.take(caller, tool, length, MAX_WAIT)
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
        await rooms.arguments.take(caller, tool, len(body), MAX_WAIT)
        if (parsed := estimate_parsed(body)).containers > MAX_CONTAINERS:
            raise _TooLargeError(_TOO_MANY)
        await rooms.parsed.take(caller, tool, parsed.size, MAX_WAIT)
        return body

    async def refuse(self, send: Send) -> None:
        """A connection closed in mid-upload is reset, and its client may miss the reason."""

        async def lingering(message: Message) -> None:
            await send({**message, "more_body": True})

        self.body.clear()
        await send_error(lingering, 503, INTERNAL_ERROR, _NO_ROOM, (b"retry-after", b"5"))
        while self._has_more:
            await self._next()
        await send({"type": "http.response.body"})

    async def _next(self) -> bytes:
        message = await self._receive()
        self._has_more, self._is_gone = message.get("more_body", False), "body" not in message
        return bytes(message.get("body", b""))
