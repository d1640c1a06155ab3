"""Reading what people write in settings: tables, durations, counts and `${VARIABLES}`.

A reader turns one value into what the code uses, or raises ValueError with what it expected.
"""

import contextlib
import dataclasses
import difflib
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Any, get_args

from toolbus.model.errors import RefusedValueError, SetupError
from toolbus.text.sensitive import is_well_known

Reader = Callable[[Any], Any]
DEFAULT_FILE = Path("toolbus.toml")

_UNITS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400.0),
}
_NUMBER = r"\d+(?:\.\d+)?"
_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[^}:]+|input:[^}]+)(?::-(?P<default>[^}]*))?\}")


class MissingVariableError(SetupError):
    """A setting names an environment variable that is not set."""


def read_file(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that names the valid spelling closest to `word`, or "" if none is close."""
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f"Did you mean {close[0]!r}?" if close else ""


def nearest(word: str, known: Iterable[str]) -> str:
    """A `suggestion`, or else a sentence that names all the valid spellings."""
    if not (choices := sorted(known)):
        return "None is defined."
    return suggestion(word, choices) or f"Choose from: {', '.join(choices)}."


def read_table(table: object, readers: Mapping[str, Reader], where: str) -> dict[str, Any]:
    """Read each value of `table` with the reader of its key. `where` names the table in errors."""
    if not isinstance(table, Mapping):
        # Not quoted: it may be a URL with a password, or a list of tables that hold secrets.
        given = "a list" if isinstance(table, list) else "a single value"
        raise SetupError(f"{where}: expected a table of settings, not {given}.")
    values = {}
    for key, value in table.items():
        if key not in readers:
            raise SetupError(f"{where}: unknown key {key!r}. {nearest(str(key), readers)}")
        try:
            values[key] = readers[key](value)
        except ValueError as expected:
            requirement = f"{where}: {key} must be {expected}"
            if is_well_known(key):
                raise SetupError(f"{requirement}.") from None
            given = value.isoformat() if isinstance(value, date | time) else repr(value)
            raise RefusedValueError(requirement, given) from None
    return values


def readers_of(settings: type) -> dict[str, Reader]:
    """The readers of a dataclass whose fields are each `Annotated[type, reader]`."""
    return {each.name: get_args(each.type)[1] for each in dataclasses.fields(settings)}


def expand(value: Any, where: str, variables: Mapping[str, str] = os.environ) -> Any:
    """Fill in `${NAME}`, `${NAME:-default}` and `${env:NAME}` in every string of `value`."""

    def fill(match: re.Match[str]) -> str:
        name, default = match["name"], match["default"]
        if default is not None:
            return variables.get(name) or default
        if name not in variables:
            raise MissingVariableError(f"{where}: the environment variable {name} is not set.")
        return variables[name]

    if isinstance(value, str):
        return _VARIABLE.sub(fill, value)
    if isinstance(value, list):
        return [expand(item, where, variables) for item in value]
    if isinstance(value, dict):
        return {key: expand(item, where, variables) for key, item in value.items()}
    return value


def seconds(value: object) -> float:
    """Read "500ms", "1m30s" or a number of seconds. Anything else is NaN."""
    text = str(value).lower().replace(" ", "")
    if isinstance(value, float) or re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(rf"({_NUMBER}[a-z]+)+", text):
        return math.nan
    parts = re.findall(rf"({_NUMBER})([a-z]+)", text)
    return sum(float(amount) * _UNITS.get(unit, math.nan) for amount, unit in parts)


def duration(least: str, most: str) -> Reader:
    def read(value: object) -> float:
        if not seconds(least) <= seconds(value) <= seconds(most):
            raise ValueError(f'a duration such as "30s" or "5m", from {least} to {most}')
        return seconds(value)

    return read


def size(least: str, most: str) -> Reader:
    def in_bytes(value: object) -> float:
        given = re.fullmatch(rf"({_NUMBER}) ?(?:([kmg])i?)?b?", str(value).strip().lower())
        return float(given[1]) * 1024 ** " kmg".index(given[2] or " ") if given else math.nan

    def read(value: object) -> int:
        if not in_bytes(least) <= in_bytes(value) <= in_bytes(most):
            raise ValueError(f'a size such as "500KB" or "2MB", from {least} to {most}')
        return int(in_bytes(value))

    return read


def amount_per(value: object) -> tuple[float, float]:
    """Read "20/day" or "5 per 10s", as the amount and the seconds. Anything else is NaN."""
    text = str(value).lower().replace(" ", "")
    if match := re.fullmatch(rf"({_NUMBER})(?:/|per)({_NUMBER})?([a-z]+)", text):
        return float(match[1]), seconds(f"{match[2] or 1}{match[3]}")
    return math.nan, math.nan


def interval(value: object) -> float:
    """Read a rate, as the seconds between two turns."""
    count, period = amount_per(value)
    if count > 0 and period > 0:
        return period / count
    raise ValueError('a rate such as "20/s", "600/min" or "1000/h"')


def count(least: int, most: int) -> Reader:
    def read(value: object) -> int:
        # Digits in quotes are allowed, because that is all that a variable can expand to.
        whole = re.fullmatch(r"(\d+)(\.0+)?", str(value))
        if not whole or not least <= int(whole[1]) <= most:
            raise ValueError(f"a whole number from {least} to {most}")
        return int(whole[1])

    return read


def number(least: float, most: float) -> Reader:
    def read(value: object) -> float:
        if not (re.fullmatch(_NUMBER, str(value)) and least <= float(str(value)) <= most):
            raise ValueError(f"a number from {least:g} to {most:g}")
        return float(str(value))

    return read


def flag(value: object) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise ValueError("true or false")
    return str(value).lower() == "true"


def moment(value: object) -> float | None:
    """From when something holds, in Unix seconds. True is always, and false is never."""
    if str(value).lower() in ("true", "false"):
        return 0.0 if flag(value) else None
    with contextlib.suppress(ValueError):
        given = datetime.fromisoformat(str(value))
        return given.replace(tzinfo=given.tzinfo or UTC).timestamp()
    raise ValueError("true, false or a date such as 2027-03-01")


def text(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError("a string")
    return value


def each(read_one: Reader) -> Reader:
    """A reader for a list. One item may stand without brackets."""
    return lambda value: tuple(map(read_one, value if isinstance(value, list | tuple) else [value]))
