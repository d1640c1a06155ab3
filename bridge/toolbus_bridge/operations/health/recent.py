"""How each tool's latest calls went, as far as the end of the audit log shows."""

import time
from collections import defaultdict, deque
from typing import NamedTuple

from toolbus.concurrency.bulk_reads import SharedRead
from toolbus.model.audit import AuditRecord
from toolbus.model.errors import Kind
from toolbus.stores.audit import AuditLog
from toolbus.stores.audit_search import Filter, Position, search
from toolbus_bridge.operations.broker_state import FRESH_FOR

WINDOW = 300.0
_CALLS = 20
_BATCHES = 200


class Ending(NamedTuple):
    time: float
    call_id: str
    kind: Kind | None = None
    """None if the tool answered."""
    reason: str = ""


class RecentEndings:
    def __init__(self, log: AuditLog) -> None:
        self._log = log
        self._cursor = Position(0)
        self._endings: dict[str, deque[Ending]] = defaultdict(lambda: deque(maxlen=_CALLS))
        self.catch_up = SharedRead(self._read_on, FRESH_FOR)

    def of(self, tool: str) -> list[Ending]:
        """Oldest first, and only the calls that it ran or refused for its rate."""
        since = time.time() - WINDOW
        return [each for each in self._endings.get(tool, ()) if each.time > since]

    async def _read_on(self) -> None:
        end = (await self._log.sequences()).stop
        if not end - _BATCHES <= self._cursor.sequence <= end:
            self._cursor = Position(max(0, end - _BATCHES))
        more = self._cursor.sequence < end
        while more and self._cursor.sequence < end:
            page = await search(self._log, Filter(kind="call"), 10_000, self._cursor, False)
            self._cursor, more = page.cursor, page.more
            for entry in page.entries:
                self._note(entry)
        for tool in [each for each in self._endings if not self.of(each)]:
            del self._endings[tool]

    def _note(self, entry: AuditRecord) -> None:
        last = {each.tool: (each.kind, each.reason) for each in entry.attempts}
        limited = [each.tool for each in entry.failures if each.kind is Kind.RATE_LIMIT]
        if entry.outcome == Kind.RATE_LIMIT and not entry.failures:
            limited = [entry.tool]
        for tool in limited:
            last.setdefault(tool, (Kind.RATE_LIMIT, ""))
        for tool, (kind, reason) in last.items():
            if all(each.call_id != entry.call_id for each in self._endings[tool]):
                self._endings[tool].append(Ending(entry.time, entry.call_id, kind, reason))
