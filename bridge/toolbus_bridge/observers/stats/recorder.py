"""Moves what a bridge has counted and heard into its totals and the broker's history."""

import asyncio
import contextlib
import random
import time

from toolbus.broker.bucket import Bucket
from toolbus.broker.connection import Connection
from toolbus.model.errors import BrokerError
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.observers.stats.counter import Counter
from toolbus_bridge.observers.stats.fleet import Fleet
from toolbus_bridge.observers.stats.history import History
from toolbus_bridge.observers.stats.tallies import Summary, Traffic
from toolbus_bridge.observers.stats.uptime import UptimeLog

_STORE_EVERY = 2.0
_WHEN_IDLE = 10.0
STORED_WITHIN = _WHEN_IDLE + 2 * _STORE_EVERY
"""The seconds after which the broker knows that a bridge was watching."""


class Recorder:
    def __init__(
        self,
        counter: Counter,
        bucket: Bucket,
        connection: Connection,
        process: str,
        catalog: LocalCatalog,
    ) -> None:
        self._connection = connection
        self.counter = counter
        self.history = History(bucket, process)
        self.uptime = UptimeLog(bucket)
        self.fleet = Fleet(catalog, self.uptime)
        self.totals = Summary()
        """This bridge's own, since it started, as of the last `collect`."""
        self.started = time.time()
        self._has_news = False

    def collect(self) -> None:
        fresh, now = self.counter.take(), time.time()
        self.totals.add(fresh)
        if (calls := fresh.all_tools()).outcomes:
            unsuccessful = calls.failures + calls.cancelled
            fresh.traffic[int(now)] = Traffic(unsuccessful, calls.durations, calls.cancelled)
        fresh.add(self.fleet.take())
        self.history.add(fresh, now)
        self._has_news |= bool(fresh.tools or fresh.registrations or fresh.unknown_tool_calls)

    async def store_counts(self) -> None:
        """Raises BrokerError."""
        try:
            await self.counter.claim()
        finally:
            self.collect()
        self._has_news = False
        await self.history.store()

    async def run(self) -> None:
        due = 0.0
        while True:
            await asyncio.sleep(_STORE_EVERY * random.uniform(0.75, 1))
            with contextlib.suppress(BrokerError):
                self.collect()
                is_due = time.monotonic() > due
                if self._has_news or self.counter.has_claims or is_due:
                    await self.store_counts()
                if is_due:
                    await self.uptime.store()
                    due = time.monotonic() + _WHEN_IDLE

    async def close(self) -> None:
        """Store what is left, unless the broker keeps us waiting."""
        if self._connection.is_up:
            with contextlib.suppress(BrokerError, TimeoutError):
                async with asyncio.timeout(1):
                    await self.store_counts()
                    await self.uptime.store()
