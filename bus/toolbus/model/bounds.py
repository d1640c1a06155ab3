"""The largest inputs that the bus carries. docs/reference/configuration.md lists them for users."""

import re
from typing import NamedTuple

MAX_PAYLOAD = 32 * 1024 * 1024
"""Bytes of text in one call's arguments, or in one result."""

MAX_MESSAGE = MAX_PAYLOAD + 64 * 1024
"""The same, with room for the JSON around it."""

MAX_DEPTH = 128
MAX_DEADLINE = 12 * 3600.0
MAX_LINKS = 8
MAX_CONTAINERS = 2_000_000
"""Arrays and objects in one request. Each takes up to a hundred times its bytes once parsed."""

_NO_MARKS = bytes(set(range(256)) - set(b",[{"))
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


class Parsed(NamedTuple):
    size: int
    """In bytes of memory."""
    containers: int


def estimate_parsed(json: bytes | bytearray) -> Parsed:
    """What parsing would make of `json`. It errs upwards, but not for large amounts."""
    marks = json.translate(None, _NO_MARKS)
    if len(marks) > 200_000:  # Only then is it worth the time to leave out those in strings.
        marks = _STRING.sub(b"", json).translate(None, _NO_MARKS)
    commas = marks.count(b",")
    containers = len(marks) - commas
    # One wide character makes Python store its whole string in up to four bytes for each.
    width = 1 if json.isascii() and b"\\ud" not in json and b"\\uD" not in json else 4
    return Parsed(width * len(json) + 64 * commas + 200 * containers, containers)


def too_deep(value: object) -> bool:
    """Whether decoded JSON nests more than MAX_DEPTH levels."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        if not level:
            break
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    return bool(level)
