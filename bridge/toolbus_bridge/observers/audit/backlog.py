"""Audit records on their way to the broker, which gets them in batches."""

import asyncio
import itertools
import logging
import time
from collections import deque
from collections.abc import Callable

import msgspec

from toolbus.broker.connection import RETRY_PAUSE
from toolbus.model.audit import AuditRecord
from toolbus.model.errors import BrokerError
from toolbus.stores.audit import AuditLog
from toolbus.stores.disk_usage import Party

log = logging.getLogger(__name__)

LINGER = 0.04
MAX_BYTES = 16 * 1024 * 1024
_PATIENCE = 5.0
_encode = msgspec.json.Encoder().encode


class Backlog:
    def __init__(
        self,
        audit: AuditLog,
        bridge: str,
        max_bytes: int = MAX_BYTES,
        count: Callable[[int, Party], object] = lambda *_: None,
    ) -> None:
        """`count` is told the size of each record that is added, and whose it is."""
        self._count = count
        self._audit = audit
        self._bridge = bridge
        self._room = max_bytes
        self._numbers = itertools.count(1)
        self._batch_ids = (f"{bridge}.{number}" for number in itertools.count())
        self._waiting: deque[bytes] = deque()
        self._unconfirmed: tuple[list[bytes], str] | None = None
        self._dropped, self._dropped_since = 0, 0.0
        self._has_work = asyncio.Event()
        self._flushing = asyncio.Lock()

    def add(self, entry: AuditRecord) -> None:
        data = self._encoded(entry)
        if len(data) > self._room:
            self.count_dropped()
            return
        self._room -= len(data)
        self._waiting.append(data)
        self._count(len(data), (entry.tool, entry.caller))
        self._has_work.set()

    def count_dropped(self) -> None:
        if not self._dropped:
            self._dropped_since = time.time()
            log.error("Dropping audit records, which cannot be stored.")
        self._dropped += 1
        self._has_work.set()

    async def store(self, entry: AuditRecord) -> None:
        """Store `entry` now, after those that wait. On BrokerError it is not tried again."""
        await self.flush()
        await self._audit.append([self._encoded(entry)], next(self._batch_ids))

    async def run(self) -> None:
        is_failing = False
        while True:
            await self._has_work.wait()
            await asyncio.sleep(RETRY_PAUSE if is_failing else LINGER)
            self._has_work.clear()
            try:
                await self.flush()
                is_failing = False
            except BrokerError as error:
                if not is_failing:
                    log.warning("Holding audit records back: %s.", error)
                is_failing = True
                self._has_work.set()

    async def flush(self) -> None:
        """Store what waits now. Raises BrokerError, and then keeps it."""
        try:
            async with asyncio.timeout(_PATIENCE), self._flushing:
                await self._send_waiting()
                if count := self._dropped:
                    # Only now, so that one record stands for a whole outage.
                    message = f"{count} records could not be stored, from this time on."
                    gap = AuditRecord(self._dropped_since, "dropped", message=message, count=count)
                    self._dropped, data = 0, self._encoded(gap)
                    self._room -= len(data)
                    self._waiting.appendleft(data)
                    await self._send_waiting()
        except TimeoutError:
            raise BrokerError("the audit log is behind") from None

    async def close(self) -> None:
        try:
            await self.flush()
        except BrokerError as error:
            unconfirmed = self._unconfirmed[0] if self._unconfirmed else ()
            if lost := len(self._waiting) + len(unconfirmed) + self._dropped:
                log.error("Stopping with %d audit records not stored: %s.", lost, error)

    def _encoded(self, entry: AuditRecord) -> bytes:
        entry.bridge, entry.number = self._bridge, next(self._numbers)
        return _encode(entry)

    async def _send_waiting(self) -> None:
        # Not those that come meanwhile, or a busy bridge would send them in ever smaller batches.
        due = len(self._waiting)
        while self._unconfirmed or (due > 0 and self._waiting):
            if self._unconfirmed is None:
                self._unconfirmed = (self._next_batch(), next(self._batch_ids))
                due -= len(self._unconfirmed[0])
            await self._audit.append(*self._unconfirmed)
            self._room += sum(map(len, self._unconfirmed[0]))
            self._unconfirmed = None

    def _next_batch(self) -> list[bytes]:
        batch: list[bytes] = []
        room = most = self._audit.batch_size
        while self._waiting:
            size = len(self._waiting[0])
            if size > most:  # It would hold up all the others for ever.
                self._room += len(self._waiting.popleft())
                self.count_dropped()
            elif size > room:
                break
            else:
                batch.append(self._waiting.popleft())
                room -= size + 1
        return batch
