"""Reading the audit log a page at a time, with bounded work for each page."""

import asyncio
import math
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from toolbus.broker.stream import Stored
from toolbus.model.audit import AuditRecord
from toolbus.model.envelopes import CALL_ID, ID_TAIL, began_at
from toolbus.stores.audit import AuditLog

SLACK = 10.0
"""An entry that was stored further than this from its own time is found under the broker's."""
MAX_BATCHES = 2000
MAX_BYTES = 2 * 1024 * 1024
_AT_ONCE = 16


class Position(NamedTuple):
    """The place just before an entry."""

    sequence: int
    offset: int = 0

    def __str__(self) -> str:
        return f"{self.sequence}.{self.offset}"


@dataclass(frozen=True)
class Filter:
    """Each field that is left empty matches every entry."""

    caller: str = ""
    tool: str = ""
    outcome: str = ""
    kind: str = ""
    call_id: str = ""
    since: float = -math.inf
    until: float = math.inf

    @property
    def earliest(self) -> float:
        """Nothing is recorded about a call before the time that its id starts with."""
        if not CALL_ID.fullmatch(self.call_id):
            return self.since
        # The bridge that made the id and the one that wrote the entry have different clocks.
        return max(self.since, began_at(self.call_id) - 6 * SLACK)

    def matches(self, entry: AuditRecord, stored: float) -> bool:
        moment = entry.time if abs(stored - entry.time) <= SLACK else stored
        if not self.since <= moment < self.until:
            return False
        # What is missing from the log may be just what is being looked for.
        if entry.kind in ("dropped", "unreadable"):
            return self.kind in ("", entry.kind)
        return (
            self.kind in ("", entry.kind)
            and self.caller in ("", entry.caller)
            and self.outcome in ("", entry.outcome)
            and self.call_id in ("", entry.call_id, entry.call_id[-ID_TAIL:])
            and (not self.tool or any(map(self._is_tool, (entry.tool, entry.served_by))))
        )

    def _is_tool(self, name: str) -> bool:
        return bool(name) and fnmatchcase(name, self.tool)


@dataclass
class Page:
    cursor: Position
    """Where the next page starts."""
    end: Position
    """The end of the log, from which to follow it."""
    entries: list[AuditRecord] = field(default_factory=list)
    more: bool = True


async def search(
    log: AuditLog, wanted: Filter, limit: int, cursor: Position | None, backwards: bool
) -> Page:
    """A page can be short, or empty, and still have `more` after it."""
    kept = await log.sequences()
    start, stop = Position(kept.start), Position(kept.stop)
    if (earliest := wanted.earliest) > -math.inf:
        start = Position(await log.seek(earliest - SLACK, kept))
    if wanted.until < math.inf:
        stop = Position(await log.seek(wanted.until + SLACK, kept))
    # A cursor beyond the end is from before the broker lost its data.
    if cursor and cursor.sequence <= kept.stop:
        start, stop = (start, min(stop, cursor)) if backwards else (max(start, cursor), stop)
    page, size = Page(stop if backwards else start, Position(kept.stop)), 0
    sequences = range(start.sequence, stop.sequence + bool(stop.offset))[:: -1 if backwards else 1]
    async for sequence, batch in _fetched(log, sequences[:MAX_BATCHES]):
        if batch:
            entries = list(enumerate(log.entries(batch)))
            for offset, entry in reversed(entries) if backwards else entries:
                if start <= (sequence, offset) < stop and wanted.matches(entry, batch.written):
                    page.entries.append(entry)
                    if len(page.entries) == limit:
                        page.cursor = Position(sequence, offset + (not backwards))
                        return page
            size += len(batch.data)
        page.cursor = Position(sequence + (not backwards))
        if size >= MAX_BYTES:
            return page
    page.more = len(sequences) > MAX_BATCHES
    return page


async def _fetched(log: AuditLog, sequences: range) -> AsyncIterator[tuple[int, Stored | None]]:
    for first in range(0, len(sequences), _AT_ONCE):
        some = sequences[first : first + _AT_ONCE]
        for pair in zip(some, await asyncio.gather(*map(log.batch, some)), strict=True):
            yield pair
