"""What callers and tools wrote, cut to the size that an audit record has room for."""

import itertools
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from toolbus.telemetry import masking

MAX_ARGUMENTS = 4096
"""Bytes of JSON."""
_MAX_FIELDS = 32
_MAX_NAME = 64
_encode = msgspec.json.Encoder().encode


def text(whole: str, most: int) -> str:
    """`whole`, or a start of it that takes at most `most` bytes as JSON and ends in an ellipsis."""
    if 6 * len(whole) + 2 <= most and whole.isascii():
        return whole
    start = whole[: most + 1].encode(errors="replace").decode()  # JSON cannot hold a surrogate.
    if len(_encode(start)) <= most:
        return start
    while (excess := len(_encode(f"{start}…")) - most) > 0:
        start = start[: -max(1, excess // 6)]  # One character takes up to six bytes.
    return f"{start}…"


def arguments(given: Mapping[str, Any], sensitive: Collection[str]) -> tuple[msgspec.Raw, int]:
    """Masked arguments as JSON, and their whole size if they had to be cut."""
    masked = masking.masked(given, sensitive)
    json = _encode(masked)
    if len(json) <= MAX_ARGUMENTS:
        return msgspec.Raw(json), 0
    return msgspec.Raw(_encode(_shortened(masked))), len(json)


def _shortened(fields: dict[str, Any]) -> dict[str, object]:
    """Short fields stay whole and long ones share the rest, so no field can hide another."""
    kept = dict(itertools.islice(fields.items(), _MAX_FIELDS))
    encoded = {name: _encode(value) for name, value in kept.items()}
    room = MAX_ARGUMENTS - 2 - sum(len(_encode(text(name, _MAX_NAME))) + 2 for name in kept)
    for done, name in enumerate(sorted(kept, key=lambda name: len(encoded[name]))):
        share = room // (len(kept) - done)
        if len(encoded[name]) > share:
            value = kept[name]
            kept[name] = text(value if isinstance(value, str) else encoded[name].decode(), share)
        room -= min(share, len(encoded[name]))
    return {text(name, _MAX_NAME): value for name, value in kept.items()}
