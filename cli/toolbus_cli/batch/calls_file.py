"""Reads a file of calls, and names every line that is wrong."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import msgspec

from toolbus.config import values
from toolbus.model.bounds import MAX_DEPTH, MAX_PAYLOAD, too_deep
from toolbus.model.errors import SetupError
from toolbus_cli.output import cell, counted

_MOST_NAMED = 50
_KEYS = ("tool", "name", "arguments", "id", "key")
_EXAMPLE = 'A line is like {"tool": "greet", "arguments": {"name": "Ada"}}'
_TOO_LONG = f"it is over the limit of {MAX_PAYLOAD >> 20} MiB"
_TOO_DEEP = f"it nests more than {MAX_DEPTH} levels deep"


class BatchCall(msgspec.Struct, omit_defaults=True):
    tool: str
    arguments: dict[str, Any] = {}
    id: str | int | None = None
    """The user's own name for it, which its result repeats."""
    key: str | None = None
    """An idempotency key of the user's own."""


def read_calls(path: Path) -> Iterator[tuple[int, BatchCall]]:
    """Each call with its line's number. If any line is wrong, it raises SetupError at the end."""
    problems, wrong = [], 0
    for number, text in _lines(path):
        try:
            yield number, _parsed(text)
        except ValueError as error:
            if (wrong := wrong + 1) <= _MOST_NAMED:
                problems.append(f"  line {number}: {cell(error, 300)}")
            if wrong == 1 and text.strip() in ("[", "{"):
                raise SetupError(
                    f"{path} spreads JSON over several lines, from line {number}. Put each call on "
                    "a line of its own, with no array around them. `jq -c '.[]'` unpacks an array."
                ) from None
    if wrong:
        problems += [f"  and {wrong - _MOST_NAMED:,} more"] * (wrong > _MOST_NAMED)
        head = f"Nothing was sent, because {path} has {counted(wrong, 'bad line')}."
        raise SetupError("\n".join([head, *problems]))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
        # A byte that is no text becomes a surrogate, so that its line can be named.
        with path.open(encoding=encoding, errors="surrogateescape") as text:
            for number, line in enumerate(iter(lambda: _next_line(text), ""), 1):
                # Files that were joined have a byte order mark where each began.
                bare = line.removeprefix("\ufeff").removesuffix("\n")
                if bare.strip() or len(bare) > MAX_PAYLOAD:
                    yield number, bare
    except UnicodeError:
        raise SetupError(f"{path} is not all {encoding}. Save it as UTF-8.") from None
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None


def _next_line(text: TextIO) -> str:
    """Of a line that is too long, only enough to see that."""
    line = rest = text.readline(MAX_PAYLOAD + 2)
    while rest and not rest.endswith("\n"):
        rest = text.readline(MAX_PAYLOAD)
    return line


def _parsed(text: str) -> BatchCall:
    if len(text) > MAX_PAYLOAD:
        raise ValueError(_TOO_LONG)
    try:
        given = _decode(text)
        size = len(msgspec.json.encode(given))
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error.msg}: column {error.colno})") from None
    except UnicodeEncodeError:
        raise ValueError("it has bytes that are not UTF-8, or half of a \\u pair") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if size > MAX_PAYLOAD:
        raise ValueError(_TOO_LONG)
    if not isinstance(given, dict):
        what = "an array, and each call needs a line" if isinstance(given, list) else "no object"
        raise ValueError(f"it is {what}. {_EXAMPLE}")
    return _call_in(given)


def _call_in(given: dict[str, Any]) -> BatchCall:
    for name in given:
        if name not in _KEYS:
            raise ValueError(f"there is no key {name[:64]!r}. {values.nearest(name[:64], _KEYS)}")
    if "tool" in given and "name" in given:
        raise ValueError('it has both "tool" and "name"')
    tool, arguments = given.get("tool", given.get("name")), given.get("arguments")
    own_id, key = given.get("id"), given.get("key")
    if not (isinstance(tool, str) and tool):
        raise ValueError(f"it names no tool. {_EXAMPLE}")
    if not isinstance(arguments, dict | None):
        raise ValueError('"arguments" must be an object')
    if too_deep(arguments):
        raise ValueError(_TOO_DEEP)
    if own_id is not None and type(own_id) not in (str, int):
        raise ValueError('"id" must be a string or a whole number')
    if key is not None and not (isinstance(key, str) and key):
        raise ValueError('"key" must be a string that is not empty')
    return BatchCall(tool, arguments or {}, own_id, key)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(whole := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has the key {key[:64]!r} twice in one object")
    return whole


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:64]} is no number that a call can carry")
    return number


# Left to itself, a parser takes the last of two keys, and NaN would be sent as null.
_decode = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_float=_finite, parse_constant=_finite
).decode
