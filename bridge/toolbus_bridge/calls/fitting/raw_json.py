"""Looks into large JSON without parsing it, which would take many times its size in memory.

The work is done in short steps, so a thread that does it lets the event loop run in between.
"""

import codecs
import re
from collections.abc import Iterator

import msgspec

Json = bytes | msgspec.Raw

_STEP = 64 * 1024
_WHOLE_ESCAPES = re.compile(
    rb"(?:[^\\]++|\\[^u]|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....)*+", re.DOTALL
)
_MARK = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{},\n]', re.DOTALL)
_DEPTH = {"[": 1, "{": 1, "]": -1, "}": -1}
_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NO_MARKS = bytes(set(range(256)) - set(b'"[]{},'))
_INNERMOST = re.compile(rb"\[,*+\]")
_RUN = re.compile(r",+|.")


class _First(msgspec.Struct, array_like=True):
    item: msgspec.Raw


fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
items = msgspec.json.Decoder(list[msgspec.Raw]).decode


def first_item(array: Json) -> Json:
    return msgspec.json.decode(array, type=_First).item


def size_of(value: object) -> int:
    """In bytes, as it is sent."""
    return len(msgspec.json.encode(value))


def source(json: Json) -> Iterator[str]:
    """The JSON itself as text, in pieces."""
    view = memoryview(json)
    steps = (bytes(view[start : start + _STEP]) for start in range(0, len(view), _STEP))
    return codecs.iterdecode(steps, "utf-8", "replace")


def text_in(string: Json) -> Iterator[str]:
    """What a JSON string says, in pieces."""
    view, start = memoryview(string)[1:-1], 0
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    while start < len(view):
        whole = _WHOLE_ESCAPES.match(view, start, start + _STEP)
        assert whole and whole.end() > start, "msgspec has checked every escape"
        start = whole.end()
        piece = decode(whole[0], start == len(view))
        yield msgspec.json.decode(f'"{piece}"')


def item_ends(json: str) -> Iterator[tuple[int, int]]:
    """Where items end in a part of some JSON or JSON lines, each with its depth from the start."""
    depth = 0
    for mark in _MARK.finditer(json):
        depth += _DEPTH.get(mark[0], 0)
        if mark[0] == ",":
            yield mark.start(), depth
        elif mark[0] == "\n" and not depth:
            yield mark.end(), depth


def count_items(container: Json) -> int:
    """How many an array or object has, if it is written without white space."""
    view = memoryview(container)[1:-1]
    count, depth, in_string, escape = min(1, len(view)), 0, 0, b""
    for start in range(0, len(view), _STEP):
        step = (escape + view[start : start + _STEP]).replace(b"\\\\", b"")
        escape = b"\\" * step.endswith(b"\\")
        between_quotes = step.replace(b'\\"', b"").translate(_AS_BRACKETS, _NO_MARKS).split(b'"')
        marks, removed = b"".join(between_quotes[in_string::2]), 1
        in_string = (in_string + len(between_quotes) - 1) % 2
        while removed:  # This leaves the loop below almost nothing to do.
            marks, removed = _INNERMOST.subn(b"", marks)
        for run in _RUN.findall(marks.decode()):
            depth += _DEPTH.get(run, 0)
            count += 0 if depth else run.count(",")
    return count
