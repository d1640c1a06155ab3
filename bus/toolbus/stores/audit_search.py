"""Reading the audit log a page at a time, with bounded work for each page."""

import math
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec

from toolbus.model.audit import DONE, GAPS, REFUSED, AuditRecord
from toolbus.model.call_ids import CALL_ID, ID_TAIL, began_at
from toolbus.model.errors import Kind
from toolbus.model.payload import NO_JSON
from toolbus.stores.audit import AuditLog
from toolbus.stores.audit_endings import Endings
from toolbus.text.keywords import Keywords

SLACK = 10.0
"""An entry that was stored further than this from its own time is found under the broker's."""
MAX_BATCHES = 2000
MAX_BYTES = 2 * 1024 * 1024
_KINDS_SHOWN = {"refusal": REFUSED, "turned_away": REFUSED, "start": "began"}
_DECISIONS_SHOWN = {
    "approve": "approved",
    "deny": "denied",
    "withdraw": "withdrawn",
    "withhold": "withheld",
}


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
    keywords: Keywords = field(default_factory=Keywords)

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
        if entry.kind in GAPS:
            return self.kind in ("", entry.kind)
        return (
            self.kind in ("", entry.kind)
            and self.caller in ("", entry.caller)
            and (self.outcome in ("", entry.outcome) or self._asks_for_refusal(entry))
            and self.call_id in ("", entry.call_id, entry.call_id[-ID_TAIL:])
            and (not self.tool or any(map(self._is_tool, (entry.tool, entry.served_by))))
            and (not self.keywords or self.keywords.match(*self._texts(entry)))
        )

    def _texts(self, entry: AuditRecord) -> list[str]:
        """What a row of the log shows, in the console or in the command's table."""
        return gist(entry) + _particulars(entry)

    def _asks_for_refusal(self, entry: AuditRecord) -> bool:
        return self.outcome == REFUSED and entry.kind in ("refusal", "turned_away")

    def _is_tool(self, name: str) -> bool:
        return bool(name) and fnmatchcase(name, self.tool)


def gist(entry: AuditRecord) -> list[str]:
    """The texts that say who and what an entry is about, and how it ended."""
    texts = [entry.caller, entry.tool, entry.served_by, entry.call_id, entry.action, entry.message]
    texts += (entry.outcome, entry.decided_by, entry.approval, entry.replayed_by, entry.replay_of)
    return texts


def _particulars(entry: AuditRecord) -> list[str]:
    texts = [entry.kind, entry.decision, _KINDS_SHOWN.get(entry.kind, "")]
    texts += (f"{each.hook} {each.did.replace('_', ' ')} {each.fallback}" for each in entry.hooks)
    if entry.outcome == DONE:
        texts.append(_DECISIONS_SHOWN.get(entry.action, ""))
    if any(each.stopped for each in entry.failures):
        texts.append(Kind.CANCELLED)
    if entry.arguments != NO_JSON:
        texts.append(bytes(entry.arguments).decode(errors="replace"))
    if entry.action:  # Its row has the values without JSON's escapes.
        texts += map(str, (msgspec.json.decode(entry.arguments) or {}).values())
    return texts


@dataclass
class Page:
    cursor: Position
    """Where the next page starts."""
    end: Position
    """The end of the log, from which to follow it."""
    entries: list[AuditRecord] = field(default_factory=list)
    more: bool = True
    reached: float | None = None
    """When the last batch that the search has read was stored."""


async def search(
    log: AuditLog,
    wanted: Filter,
    limit: int,
    cursor: Position | None,
    backwards: bool,
    with_endings: bool = False,
) -> Page:
    """A page can be short, or empty, and still have `more` after it.

    `with_endings` gives each `action` its outcome, and marks a `start` whose end is not found.
    """
    kept = await log.sequences()
    start, stop = await _bounds(log, wanted, kept)
    # A cursor beyond the end is from before the broker lost its data.
    if cursor and cursor.sequence <= kept.stop:
        start, stop = (start, min(stop, cursor)) if backwards else (max(start, cursor), stop)
    page, size = Page(stop if backwards else start, Position(kept.stop)), 0
    sequences = range(start.sequence, stop.sequence + bool(stop.offset))[:: -1 if backwards else 1]
    endings, starts = Endings(log, kept.stop), []
    async for sequence, batch in log.batches(sequences[:MAX_BATCHES]):
        page.cursor = Position(sequence + (not backwards))
        if not batch:
            continue
        page.reached, size, entries = batch.written, size + len(batch.data), log.entries(batch)
        if with_endings:
            endings.note(sequence, entries)
        for offset in range(len(entries))[:: -1 if backwards else 1]:
            if not start <= (sequence, offset) < stop:
                continue
            entry = entries[offset]
            # The filter may ask for its outcome, so this comes first.
            if with_endings and entry.kind == "action" and wanted.kind in ("", "action"):
                await endings.complete_action(entry, sequence)
            if wanted.matches(entry, batch.written):
                page.entries.append(entry)
                if with_endings and entry.kind == "start":
                    starts.append((entry, sequence))
                if len(page.entries) == limit:
                    page.cursor = Position(sequence, offset + (not backwards))
                    break
        if len(page.entries) == limit or size >= MAX_BYTES:
            break
    else:
        page.more = len(sequences) > MAX_BATCHES
    for entry, sequence in starts:
        await endings.complete_start(entry, sequence)
    return page


async def _bounds(log: AuditLog, wanted: Filter, kept: range) -> tuple[Position, Position]:
    start, stop = Position(kept.start), Position(kept.stop)
    if (earliest := wanted.earliest) > -math.inf:
        start = Position(await log.seek(earliest - SLACK, kept))
    if wanted.until < math.inf:
        stop = Position(await log.seek(wanted.until + SLACK, kept))
    return start, stop
