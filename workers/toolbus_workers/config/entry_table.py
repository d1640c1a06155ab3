"""One entry of a file of servers, as it is written."""

import json
import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from toolbus.config import values
from toolbus.model.errors import SetupError
from toolbus_workers.config import dialects, jsonc, tool_filter
from toolbus_workers.config.hosts import Place
from toolbus_workers.config.variables import Variables

T = TypeVar("T")


class Table:
    """An entry's values, by type. Keys that nobody asks for are the host's own, and ignored."""

    def __init__(self, written: dialects.Written, origin: str, place: Place) -> None:
        self.written = dialects.flattened(written.table, origin)
        self.host_fills_commands = written.host_fills_commands
        self.origin, self.place = origin, place
        self.variables = Variables(place, origin)

    def get(self, kind: Any, default: T, *spellings: str, fills: bool = True) -> T:
        """A value that may be secret, so an error names only its type."""
        for key in spellings:
            if (value := self.written.get(key, "")) != "":
                value = self.variables.fill(value, key) if fills else value
                try:
                    found: T = msgspec.convert(value, kind)
                except msgspec.ValidationError as error:
                    raise SetupError(f"{self.origin}, key {key!r}: {error}.") from None
                return found
        return default

    def strings(self, key: str) -> dict[str, str]:
        pairs: dict[str, object] = self.get(dict[str, Any], {}, key)
        return {k: self.as_text(v, f"{key}.{k}") for k, v in pairs.items() if v is not None}

    def as_text(self, value: object, key: str) -> str:
        """A value for a program or a header, which take only text."""
        match value:
            case str():
                return value
            case int():
                return json.dumps(value)
            case jsonc.Float() if not value.is_integer():
                return value.text
            case jsonc.Float():
                problem = "a number such as 1.0 could mean 1 or a version. Put it in quotes"
            case _:
                problem = "expected text, a number or a flag"
        raise SetupError(f"{self.origin}, key {key!r}: {problem}.")

    def settings(self, readers: Mapping[str, values.Reader]) -> dict[str, Any]:
        given = {k: self.variables.fill(self.written[k], k) for k in readers if k in self.written}
        return values.read_table(given, readers, self.origin)

    def any_spelling(self, keys: Container[str], reader: values.Reader) -> dict[str, Any]:
        return self.settings({k: reader for k in self.written if tool_filter.plain(k) in keys})

    def path(self, key: str) -> Path | None:
        written = self.get(str, "", key)
        return self.found(written) if written else None

    def found(self, path: str) -> Path:
        """Where a path that the entry gives leads."""
        return self.place.workspace / os.path.expanduser(path)  # noqa: PTH111
