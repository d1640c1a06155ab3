"""Requests that were turned away. Anyone can send them, so most become counts."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from toolbus.model.audit import AuditRecord
from toolbus_bridge.observers.audit import excerpts
from toolbus_bridge.observers.audit.entries import MAX_NAME

PER_CALLER, IN_ALL = 100, 1000
"""How many get a record of their own in an hour."""
MAX_COUNTS = 20
VARIOUS = "(various)"
_FIRST_WAIT, _LAST_WAIT = 1.0, 60.0


class Floods:
    def __init__(self, record: Callable[[AuditRecord], None]) -> None:
        self._record = record
        self._hour_ends = 0.0
        self._seen: dict[tuple[str, str, str], float] = {}
        self._spent: Counter[str] = Counter()
        self._left = IN_ALL
        self._counts: dict[str, AuditRecord] = {}
        self._is_counting = asyncio.Event()

    def note(self, who: str, what: str, reason: str) -> None:
        who, what, reason = (excerpts.text(each, MAX_NAME) for each in (who, what, reason))
        entry = AuditRecord(time.time(), "turned_away", who, action=what, message=reason, count=1)
        if (now := time.monotonic()) >= self._hour_ends:
            self._hour_ends, self._seen, self._spent, self._left = now + 3600, {}, Counter(), IN_ALL
        is_repeat = now < self._seen.get((who, what, reason), 0.0)
        if is_repeat or not self._left or self._spent[who] >= PER_CALLER:
            self._count(entry)
        else:
            self._seen[who, what, reason] = now + _LAST_WAIT
            self._spent[who] += 1
            self._left -= 1
            self._record(entry)

    def _count(self, entry: AuditRecord) -> None:
        if entry.caller not in self._counts and len(self._counts) >= MAX_COUNTS:
            entry.caller = VARIOUS
        if (first := self._counts.setdefault(entry.caller, entry)) is not entry:
            first.count += 1
            first.action = first.action if first.action == entry.action else VARIOUS
            first.message = first.message if first.message == entry.message else VARIOUS
        self._is_counting.set()

    async def run(self) -> None:
        """The longer a flood lasts, the less often its counts are recorded."""
        wait, flushed = _FIRST_WAIT, time.monotonic()
        while True:
            await self._is_counting.wait()
            wait = _FIRST_WAIT if time.monotonic() > flushed + _LAST_WAIT else wait
            await asyncio.sleep(wait)
            self.flush()
            wait, flushed = min(2 * wait, _LAST_WAIT), time.monotonic()

    def flush(self) -> None:
        self._is_counting.clear()
        counts, self._counts = self._counts, {}
        for entry in counts.values():
            entry.time = time.time()
            self._record(entry)
