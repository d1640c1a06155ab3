"""The rows of one result: within its limits, and in JSON that keeps their meaning."""

import base64
import math
from dataclasses import dataclass, field

from toolbus_workers.builtin.query_limits import MAX_EXACT, BoundedPage


@dataclass
class Column:
    name: str
    type: str


@dataclass
class Page(BoundedPage[list[object]]):
    columns: list[Column] = field(default_factory=list)

    def add(self, values: tuple[object, ...]) -> None:
        if not self.is_cut:
            self.keep([_exact(value) for value in values])

    def how_to_go_on(self) -> str | None:
        if not self.is_cut:
            return None
        note = self.cut_note("row", "Select fewer columns, or parts of long values with substr()")
        warning = "; only ORDER BY keeps the order the same between calls" if self.rows else ""
        return f"{note}{warning}."


def text_or_bytes(data: bytes) -> str | bytes:
    """A database can hold text that is not UTF-8."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _exact(value: object) -> object:
    match value:
        case bytes():
            return {"base64": base64.b64encode(value).decode()}
        case int() if abs(value) > MAX_EXACT:
            return str(value)
        case float() if math.isnan(value):
            return "NaN"
        case float() if math.isinf(value):
            return "Infinity" if value > 0 else "-Infinity"
        case list():
            return [_exact(item) for item in value]
    return value
