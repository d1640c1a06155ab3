"""From the bytes that a server sends to the JSON of each message, on any transport."""

import codecs
import contextlib
import json
import re
from collections.abc import AsyncIterable, AsyncIterator

import msgspec

from toolbus.model.bounds import MAX_PAYLOAD

MAX_FRAME = 2 * MAX_PAYLOAD
"""The most that is read of a line, an event or a body."""
_END = 200
"""So many bytes at each end of a message hold its id."""

_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_VERSION, _ID = rb'"jsonrpc"\s*:\s*"2\.0"', rb'"id"\s*:\s*"?(\d{1,18})"?'
_REPLY = re.compile(
    rb'\[?\s*\{\s*(?:(?:%s|%s)\s*,\s*)*"(?:result|error)"\s*:' % (_VERSION, _ID),
)
_ID_LAST = re.compile(rb"%s\s*(?:,\s*%s\s*)?\}\s*\]?\s*\Z" % (_ID, _VERSION))


def split(frame: bytes) -> list[bytes]:
    """The messages in a line, an event or a body. An array is a batch, as MCP once allowed."""
    if frame.startswith(b"{"):
        return [frame]
    frame = frame.removeprefix(codecs.BOM_UTF8).lstrip()
    if frame.startswith(b"[") and len(frame) <= MAX_FRAME:
        with contextlib.suppress(ValueError, RecursionError):
            try:
                items = _items(frame)
            except ValueError:
                items = _items(mended(frame))
            # A server may also print any list of its own.
            if items and all(memoryview(each)[0] == ord("{") for each in items):
                return [bytes(each) for each in items]
    return [frame]


def mended(data: bytes) -> bytes:
    """Without the NaN and the broken text that servers' own JSON libraries let through."""
    value = json.loads(data.decode(errors="replace"), parse_constant=lambda _: None, strict=False)
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def id_of_reply(data: bytes) -> int | None:
    """Which request an unreadable reply is for. Servers put the id before the result, or last."""
    head, tail = data[:_END], data[-_END:]
    if not (start := _REPLY.match(head)) or not re.search(_VERSION, head + tail):
        return None
    found = start if start[1] else _ID_LAST.search(tail)
    return int(found[1]) if found else None


async def with_long_lines_cut(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Drop the middle of a line that is over the limit, so that the lines after it can be read.

    What is left of it is still over the limit, and so is never taken for the whole.
    """
    length, tail = 0, b""
    async for chunk in chunks:
        if length > MAX_FRAME + _END:
            chunk = tail + chunk
            if b"\n" not in chunk:
                tail = chunk[-_END:]
                continue
        last_break, tail = chunk.rfind(b"\n"), b""
        length = length + len(chunk) if last_break < 0 else len(chunk) - last_break - 1
        yield chunk
