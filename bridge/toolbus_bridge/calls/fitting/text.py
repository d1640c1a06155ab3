"""Where to cut a text, so that what is left reads well."""

import bisect
import re
import unicodedata
from collections.abc import Iterable

from toolbus_bridge.calls.fitting.raw_json import item_ends, size_of

_BREAKS = (r"\n\r?\n", r"\n", r"[.!?]\s|[\u3002\uff01\uff1f]", r"\s", r"[,;]")
"""After a paragraph, a line, a sentence, a word, or an item of a list."""
_LAST_BREAKS = [re.compile(rf".*(?:{each})", re.DOTALL) for each in _BREAKS]
_LOOKS_LIKE_JSON = re.compile(r'\s*+(?:[\[,]\s*+["\[{]|\{\s*+")')
"""A later page of some JSON starts with a comma."""
_JOINER = "\u200d"
_LONGEST_GLYPH = 16


def start_of(pieces: Iterable[str], room: int) -> tuple[str, bool]:
    """As much of a text as takes `room` bytes inside a JSON string, and whether that is all."""
    taken, length = [], 0
    for piece in pieces:
        taken.append(piece)
        if (length := length + len(piece)) > room:
            break
    text = "".join(taken)[: max(0, room) + 1]
    most = bisect.bisect(range(1, len(text) + 1), room, key=lambda end: size_of(text[:end]) - 2)
    return (text, True) if most == len(text) else (text[: _place(text, most)], False)


def _place(text: str, most: int) -> int:
    if _LOOKS_LIKE_JSON.match(text):
        ends = ((depth, -end) for end, depth in item_ends(text[:most]) if end > most // 2)
        if outermost := min(ends, default=None):
            return -outermost[1]
    for last_break in _LAST_BREAKS:
        if found := last_break.match(text, most - most // 4, most):
            return found.end()
    ends_nearby = range(most, max(0, most - _LONGEST_GLYPH), -1)
    return next((end for end in ends_nearby if not _splits_a_glyph(text, end)), most)


def _splits_a_glyph(text: str, end: int) -> bool:
    """An accent, or a part of an emoji, belongs to the character before it."""
    is_modifier = unicodedata.category(text[end]) in ("Mn", "Mc", "Me", "Sk")
    return is_modifier or _JOINER in text[end - 1 : end + 1]
