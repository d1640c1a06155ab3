"""Records that stand for many alike."""

import asyncio
import time
from collections.abc import Callable

from toolbus.model.audit import AuditRecord

VARIOUS = "(various)"
_FIRST_WAIT = 1.0


class Sums:
    def __init__(self, record: Callable[[AuditRecord], None], most: int, last_wait: float) -> None:
        """About `most` sums are kept apart, each for up to `last_wait` seconds."""
        self._record = record
        self._most = most
        self._last_wait = last_wait
        self._sums: dict[tuple[str, ...], AuditRecord] = {}
        self._is_counting = asyncio.Event()

    def add(self, entry: AuditRecord) -> None:
        if _key(entry) not in self._sums and len(self._sums) >= self._most:
            entry.caller, entry.tool = VARIOUS, entry.tool and VARIOUS
        if (first := self._sums.setdefault(_key(entry), entry)) is not entry:
            first.count += entry.count
            first.action = first.action if first.action == entry.action else VARIOUS
            first.message = first.message if first.message == entry.message else VARIOUS
        self._is_counting.set()

    async def run(self) -> None:
        """The longer it goes on, the less often the sums are recorded."""
        wait, flushed = _FIRST_WAIT, time.monotonic()
        while True:
            await self._is_counting.wait()
            wait = _FIRST_WAIT if time.monotonic() > flushed + self._last_wait else wait
            await asyncio.sleep(wait)
            self.flush()
            wait, flushed = min(2 * wait, self._last_wait), time.monotonic()

    def flush(self) -> None:
        self._is_counting.clear()
        sums, self._sums = self._sums, {}
        for entry in sums.values():
            entry.time = time.time()
            self._record(entry)


def _key(entry: AuditRecord) -> tuple[str, ...]:
    return entry.kind, entry.caller, entry.tool, entry.outcome
