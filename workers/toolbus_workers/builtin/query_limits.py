"""The limits that the tools for databases share: on a query's time, and on one result."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from toolbus_workers import readers

Row = TypeVar("Row")

LIMIT_KEYS: dict[str, readers.Reader] = {
    "time_limit": readers.duration("100ms", "1h"),
    "max_rows": readers.count(1, 100_000),
    "max_bytes": readers.count(1000, 8_000_000),
}
DEFAULT_LIMITS = {"time_limit": 10.0, "max_rows": 1000, "max_bytes": 200_000}
MAX_EXACT = 2**53 - 1
"""Above it, a client that reads JSON numbers as doubles would round."""

Offset = Annotated[int, msgspec.Meta(ge=0, le=10**9)]
Note = Annotated[str | None, msgspec.Meta(description="What was cut, and how to get it.")]


def policy_for(time_limit: float) -> dict[str, Any]:
    """The database's own limit comes first: its error tells the model what to change."""
    return {"concurrency": 8, "timeout": time_limit + 30}


@dataclass
class BoundedPage(Generic[Row]):
    max_rows: int
    max_bytes: int
    offset: int = 0
    """How many rows the database skips before it adds any."""
    rows: list[Row] = field(default_factory=list)
    is_cut: bool = False
    _bytes: int = 0

    def keep(self, row: Row) -> None:
        """Keep a row, or cut the page before it."""
        self._bytes += len(msgspec.json.encode(row)) + 1
        self.is_cut |= len(self.rows) == self.max_rows or self._bytes > self.max_bytes
        if not self.is_cut:
            self.rows.append(row)

    @property
    def next_offset(self) -> int:
        return self.offset + max(1, len(self.rows))

    def cut_note(self, noun: str, how_to_shrink: str) -> str:
        """Why the page was cut and how to go on, without a full stop."""
        if not self.rows:
            return (
                f"The next {noun} alone is over the limit of {self.max_bytes} bytes. "
                f"{how_to_shrink}, or skip it with offset={self.next_offset}"
            )
        is_full = len(self.rows) == self.max_rows
        limit = f"{self.max_rows} {noun}s" if is_full else f"{self.max_bytes} bytes"
        return (
            f"Cut at the limit of {limit}. For the rest, call again with offset={self.next_offset}"
        )
