"""All bridges' counts, kept in the broker by the minute, by the hour and by the day."""

import asyncio
import time
from typing import NamedTuple

import msgspec

from toolbus.broker.bucket import Bucket
from toolbus.model.codec import Record
from toolbus_bridge.observers.stats.periods import PeriodRecords
from toolbus_bridge.observers.stats.tallies import Summary

MINUTE, HOUR, DAY = 60, 3600, 86400
_SETTLED_FOR = 60.0
"""For how long past records are not read again. Only a bridge that was cut off adds to them."""
_MAX_WRITERS = 200


class _Period(Record):
    summary: Summary = msgspec.field(default_factory=Summary)
    batches: dict[str, int] = {}
    """The last batch that each bridge added, so that a write in doubt can be repeated."""


class _Batch(NamedTuple):
    number: int
    start: int
    summary: Summary


class Window(NamedTuple):
    since: int
    until: float
    step: int
    """The seconds of one step of its traffic."""
    summary: Summary


class _Tier:
    def __init__(
        self, bucket: Bucket, process: str, name: str, seconds: int, step: int, longest: int
    ) -> None:
        self._process = process
        self._periods = PeriodRecords(bucket, name, _Period, seconds, kept=longest // seconds + 2)
        self._step = step
        self.longest = longest
        self._unstored: dict[int, Summary] = {}
        self._batch: _Batch | None = None
        self._number = 0
        self._settled: dict[range, tuple[float, Summary]] = {}

    def add(self, summary: Summary, now: float) -> None:
        start = self._periods.start_of(now)
        self._unstored.setdefault(start, Summary()).add(summary, self._step)
        self._unstored = {
            at: each for at, each in self._unstored.items() if at > now - self.longest
        }

    async def store(self) -> None:
        if self._batch:
            await self._store_batch(self._batch)
        for start in list(self._unstored):
            if summary := self._unstored.pop(start, None):
                self._number += 1
                await self._store_batch(_Batch(self._number, start, summary))

    async def _store_batch(self, batch: _Batch) -> None:
        def apply(period: _Period) -> None:
            if period.batches.pop(self._process, 0) < batch.number:
                period.summary.add(batch.summary)
                period.summary.limit_detail()
            others = list(period.batches.items())[-_MAX_WRITERS:]
            period.batches = dict([*others, (self._process, batch.number)])

        self._batch = batch
        await self._periods.change(batch.start, apply)
        self._batch = None

    async def read(self, seconds: float, now: float) -> Window:
        starts = self._periods.starts(now - seconds, now)
        past = starts[:-2]
        self._settled = {key: each for key, each in self._settled.items() if each[0] > now}
        if not (settled := self._settled.get(past)):
            settled = self._settled[past] = (now + _SETTLED_FOR, await self._sum(past))
        summary = await self._sum(starts[-2:])
        summary.add(settled[1])
        return Window(starts[0], now, self._step, summary)

    async def _sum(self, starts: range) -> Summary:
        """With what this bridge could not store, which is all that a full broker has refused."""
        total = Summary()
        for start in starts:
            period = await self._periods.read(start)
            total.add(period.summary)
            batch, stored = self._batch, period.batches.get(self._process, 0)
            if batch and batch.start == start and batch.number > stored:
                total.add(batch.summary)
            total.add(self._unstored.get(start, Summary()))
        return total


class History:
    """Its coroutines raise BrokerError."""

    def __init__(self, bucket: Bucket, process: str) -> None:
        self._minutes = _Tier(bucket, process, "minute", MINUTE, step=10, longest=2 * HOUR)
        self._longer = (
            _Tier(bucket, process, "hour", HOUR, step=5 * MINUTE, longest=3 * DAY),
            _Tier(bucket, process, "day", DAY, step=HOUR, longest=30 * DAY),
        )
        self._storing = asyncio.Lock()

    def add(self, summary: Summary, now: float) -> None:
        self._minutes.add(summary, now)
        # The rest is only for alerts, which look back by minutes.
        if summary.tools or summary.unknown_tool_calls:
            for tier in self._longer:
                tier.add(msgspec.structs.replace(summary, discovery={}, registrations={}), now)

    async def store(self) -> None:
        async with self._storing:
            for tier in (self._minutes, *self._longer):
                await tier.store()

    async def read(self, seconds: float) -> Window:
        """The last `seconds`, from the start of the minute, hour or day in which they begin."""
        tier = next(each for each in (self._minutes, *self._longer) if seconds <= each.longest)
        return await tier.read(seconds, time.time())
