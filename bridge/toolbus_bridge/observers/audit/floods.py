"""Requests that were turned away. Anyone can send them, so most become counts."""

import time
from collections import Counter
from collections.abc import Callable

from toolbus.model.audit import AuditRecord
from toolbus_bridge.observers.audit import excerpts
from toolbus_bridge.observers.audit.entries import MAX_NAME
from toolbus_bridge.observers.audit.sums import Sums

PER_CALLER, IN_ALL = 100, 1000
"""How many get a record of their own in an hour."""
MAX_COUNTS = 20
_LAST_WAIT = 60.0


class Floods:
    def __init__(self, record: Callable[[AuditRecord], None]) -> None:
        self._record = record
        self._hour_ends = 0.0
        self._seen: dict[tuple[str, str, str], float] = {}
        self._spent: Counter[str] = Counter()
        self._left = IN_ALL
        self._sums = sums = Sums(record, MAX_COUNTS, _LAST_WAIT)
        self.run, self.flush = sums.run, sums.flush

    def note(self, who: str, what: str, reason: str) -> None:
        who, what, reason = (excerpts.text(each, MAX_NAME) for each in (who, what, reason))
        entry = AuditRecord(time.time(), "turned_away", who, action=what, message=reason, count=1)
        if (now := time.monotonic()) >= self._hour_ends:
            self._hour_ends, self._seen, self._spent, self._left = now + 3600, {}, Counter(), IN_ALL
        is_repeat = now < self._seen.get((who, what, reason), 0.0)
        if is_repeat or not self._left or self._spent[who] >= PER_CALLER:
            self._sums.add(entry)
        else:
            self._seen[who, what, reason] = now + _LAST_WAIT
            self._spent[who] += 1
            self._left -= 1
            self._record(entry)
