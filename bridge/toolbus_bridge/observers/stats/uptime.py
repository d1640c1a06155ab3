"""When each worker was heard, and when any bridge was listening, as spans of the broker's time.

Spans only ever join, so every bridge can store all that it heard, in any order and repeatedly.
"""

import asyncio
import heapq
import itertools
from collections.abc import Iterable, Iterator

from toolbus.broker.bucket import Bucket
from toolbus.model.catalog import BEAT_EVERY, Heartbeat
from toolbus.model.codec import Record
from toolbus_bridge.catalog.feed import BLIND_AFTER
from toolbus_bridge.observers.stats.history import DAY
from toolbus_bridge.observers.stats.periods import PeriodRecords

Span = tuple[float, float]
LATE_AFTER = 2.5 * BEAT_EVERY
"""A worker that is registering can take twice its usual time between two beats."""
DAYS_KEPT = 30
MAX_WORKERS = 5000
"""In one day. Beyond that, those last seen earliest are dropped."""
_MAX_SPANS = 40_000


def joined(spans: Iterable[Span], within: float) -> list[Span]:
    """In order, and with those that are `within` seconds of each other as one."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start - result[-1][1] <= within:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        else:
            result.append((start, end))
    return result


def clipped(spans: Iterable[Span], since: float, until: float) -> Iterator[Span]:
    return ((max(a, since), min(b, until)) for a, b in spans if b >= since and a <= until)


def between(spans: list[Span]) -> list[Span]:
    return [(before[1], after[0]) for before, after in itertools.pairwise(spans)]


class Seen(Record):
    spans: list[Span] = []
    has_left: bool = False


class Uptime(Record):
    watched: list[Span] = []
    workers: dict[str, Seen] = {}

    def add(self, other: "Uptime") -> None:
        self.watched = joined([*self.watched, *other.watched], BLIND_AFTER)
        for worker, theirs in other.workers.items():
            ours = self.workers.setdefault(worker, Seen())
            ours.spans = joined([*ours.spans, *theirs.spans], LATE_AFTER)
            ours.has_left |= theirs.has_left

    def silences(self, span: Span) -> list[Span]:
        """The parts of a time without beats in which a bridge listened long enough to tell."""
        return [(a, b) for a, b in clipped(self.watched, *span) if b - a > LATE_AFTER]

    def unwatched(self, since: float, until: float) -> list[Span]:
        watched = [(since, since), *clipped(self.watched, since, until), (until, until)]
        return between(joined(watched, BLIND_AFTER))

    def latest(self, most: int) -> dict[str, Seen]:
        return dict(heapq.nlargest(most, self.workers.items(), lambda each: each[1].spans[-1][1]))


class UptimeLog:
    """Its coroutines raise BrokerError."""

    def __init__(self, bucket: Bucket) -> None:
        self._days = PeriodRecords(bucket, "attendance", Uptime, DAY, kept=DAYS_KEPT + 2)
        self._unstored: dict[int, Uptime] = {}
        self._storing = asyncio.Lock()

    def watched(self, at: float) -> None:
        self._note(at, Uptime([(round(at, 1), round(at, 1))]))

    def heard(self, heartbeat: Heartbeat, at: float) -> None:
        # One that dies while it drains loses calls, so it is lost like any other.
        seen = Seen([(round(at, 1), round(at, 1))], heartbeat.leaving and not heartbeat.draining)
        self._note(at, Uptime(workers={heartbeat.process: seen}))

    def _note(self, at: float, news: Uptime) -> None:
        self._unstored.setdefault(self._days.start_of(at), Uptime()).add(news)

    async def store(self) -> None:
        async with self._storing:
            for day in list(self._unstored):
                await self._store(day, self._unstored.pop(day))

    async def _store(self, day: int, news: Uptime) -> None:
        def apply(stored: Uptime) -> None:
            stored.add(news)
            if len(stored.workers) > MAX_WORKERS:
                stored.workers = stored.latest(MAX_WORKERS)
            for seen in stored.workers.values():
                # A worker that keeps coming and going loses its earliest gaps.
                if (extra := len(seen.spans) - _MAX_SPANS // len(stored.workers)) > 0:
                    seen.spans[: extra + 1] = [(seen.spans[0][0], seen.spans[extra][1])]

        try:
            await self._days.change(day, apply)
        except BaseException:
            self._note(day, news)
            raise

    async def read(self, since: float, until: float) -> Uptime:
        """The whole of the days that these touch."""
        total = Uptime()
        for day in self._days.starts(since, until):
            total.add(await self._days.read(day))
        return total
