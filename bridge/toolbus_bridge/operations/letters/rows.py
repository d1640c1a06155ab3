"""The little that is remembered of each dead letter, and the filter that it serves."""

import itertools
import math
import sys
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from toolbus.model.errors import Kind
from toolbus.stores.dead_letters import DeadLetter, Place
from toolbus.telemetry import masking
from toolbus.text.keywords import Keywords
from toolbus_bridge.model import results

_MAX_EXCERPT, _MAX_VALUE, _MAX_FIELDS = 240, 80, 40


class Row(msgspec.Struct, gc=False):
    id: str
    place: Place
    tool: str
    caller: str
    kind: Kind
    cancelled: bool
    half_done: bool
    ended: float
    message: str
    excerpt: str | None
    in_doubt_from: float
    """From when a replay could repeat an effect."""


def row_of(
    letter: DeadLetter, place: Place, params: Any, generation: str, key_kept_until: float
) -> Row:
    """`params` are None if they are gone, or too large to fetch."""
    call, outcome = letter.call, letter.outcome
    message, doubt = results.sentence(outcome), letter.doubt(generation, math.inf)
    if call.doubted and outcome.failure.safe:
        # The usual sentence would say that a repeat does no harm.
        message = f"{outcome.failure.tool} {outcome.failure.reason}. {doubt}"
    by_key = key_kept_until if letter.doubt(generation, -math.inf) else math.inf
    return Row(
        id=call.id,
        place=place,
        # Thousands of letters share these three.
        tool=sys.intern(call.tool),
        caller=sys.intern(call.caller),
        message=sys.intern(message),
        kind=outcome.failure.kind,
        cancelled=outcome.was_cancelled,
        half_done=outcome.failure.is_half_done,
        ended=outcome.ended,
        excerpt=_excerpt(params["arguments"], call.sensitive) if params else None,
        in_doubt_from=-math.inf if doubt else by_key,
    )


def _excerpt(arguments: dict[str, Any], sensitive: Collection[str]) -> str:
    """Each value is cut by itself, so that a long one does not hide the next."""
    fields = itertools.islice(masking.masked(arguments, sensitive).items(), _MAX_FIELDS)
    pairs = (f"{_json(name)}: {_json(value)}" for name, value in fields)
    return _cut(f"{{{', '.join(pairs)}}}", _MAX_EXCERPT)


def _json(value: object) -> str:
    return _cut(msgspec.json.encode(value).decode(), _MAX_VALUE)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


@dataclass(frozen=True)
class LetterFilter:
    tool: str
    """A glob."""
    caller: str
    kind: str
    since: float
    until: float
    keywords: Keywords

    def matches(self, row: Row) -> bool:
        return (
            self.since <= row.ended <= self.until
            and self.caller in ("", row.caller)
            and self.kind in ("", row.kind)
            and (not self.tool or fnmatchcase(row.tool, self.tool))
            and self.keywords.match(
                row.id,
                row.tool,
                row.caller,
                row.kind,
                row.message,
                row.excerpt,
                Kind.CANCELLED * row.cancelled,
                "half done" * row.half_done,
            )
        )
