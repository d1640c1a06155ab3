"""Plain counts that add up in any order, so that any bridges' can be summed over any time."""

from bisect import bisect_left
from collections.abc import Callable
from typing import TypeVar

import msgspec

from toolbus.model.codec import Record

T = TypeVar("T")
BOUNDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)
"""In seconds. Stored histograms name their buckets by position, so these must stay as they are."""
SUCCESS = "success"
OTHER = "(other)"
MAX_TOOLS = 2000
MAX_CALLERS = 500
MAX_WORKERS = 2000
MAX_IN_A_ROW = 20


class Histogram(Record):
    buckets: dict[int, int] = {}
    seconds: float = 0.0

    def observe(self, seconds: float) -> None:
        bucket = bisect_left(BOUNDS, seconds)
        self.buckets[bucket] = self.buckets.get(bucket, 0) + 1
        self.seconds += seconds

    def add(self, other: "Histogram") -> None:
        _add_counts(self.buckets, other.buckets)
        self.seconds += other.seconds

    @property
    def counts(self) -> list[int]:
        """For each bound, and last for what exceeds them all."""
        return [self.buckets.get(bucket, 0) for bucket in range(len(BOUNDS) + 1)]

    @property
    def count(self) -> int:
        return sum(self.buckets.values())

    @property
    def mean(self) -> float | None:
        return self.seconds / self.count if self.buckets else None

    def percentile(self, share: float) -> float | None:
        """Estimated within its bucket, as Prometheus does."""
        rank = share * self.count
        for bucket, count in sorted(self.buckets.items()):
            if rank <= count:
                if bucket == len(BOUNDS):
                    return BOUNDS[-1]
                low = BOUNDS[bucket - 1] if bucket else 0.0
                return low + (BOUNDS[bucket] - low) * rank / count
            rank -= count
        return None


class ToolTally(Record):
    outcomes: dict[str, int] = {}
    durations: Histogram = msgspec.field(default_factory=Histogram)
    turn_waits: Histogram = msgspec.field(default_factory=Histogram)
    retries: int = 0
    timeouts: int = 0
    fallbacks: int = 0
    shed: int = 0
    """Calls that it refused for overload, even if a fallback then served them."""
    deprecated: int = 0
    cost: float = 0.0
    in_time_at: float = 0.0
    """When an attempt last ended without timing out."""
    timed_out_at: tuple[float, ...] = ()

    def add(self, other: "ToolTally") -> None:
        _add_counts(self.outcomes, other.outcomes)
        self.durations.add(other.durations)
        self.turn_waits.add(other.turn_waits)
        self.retries += other.retries
        self.timeouts += other.timeouts
        self.fallbacks += other.fallbacks
        self.shed += other.shed
        self.deprecated += other.deprecated
        self.cost += other.cost
        self.in_time_at = max(self.in_time_at, other.in_time_at)
        if self.timed_out_at or other.timed_out_at:
            self.note_timeouts(*other.timed_out_at)

    def note_timeouts(self, *times: float) -> None:
        since = (each for each in (*self.timed_out_at, *times) if each > self.in_time_at)
        self.timed_out_at = tuple(sorted(since)[-MAX_IN_A_ROW:])

    @property
    def timeouts_in_a_row(self) -> int:
        return sum(each > self.in_time_at for each in self.timed_out_at)

    @property
    def calls(self) -> int:
        return sum(self.outcomes.values())

    @property
    def failures(self) -> int:
        return self.calls - self.outcomes.get(SUCCESS, 0)


class CallerTally(Record):
    calls: int = 0
    outdated: int = 0
    """Calls to another version than the newest."""
    cost: float = 0.0

    def add(self, other: "CallerTally") -> None:
        self.calls += other.calls
        self.outdated += other.outdated
        self.cost += other.cost


class Traffic(Record):
    """All tools' calls, in one step of a chart."""

    failures: int = 0
    durations: Histogram = msgspec.field(default_factory=Histogram)

    def add(self, other: "Traffic") -> None:
        self.failures += other.failures
        self.durations.add(other.durations)


class Registrations(Record):
    """One worker's running totals of successes and failures, as first and last seen.

    Every bridge hears the same heartbeats, and so what two of them saw must not add up.
    """

    first: tuple[int, int]
    last: tuple[int, int]

    def joined(self, other: "Registrations") -> "Registrations":
        return Registrations(min(self.first, other.first), max(self.last, other.last))


class Summary(Record):
    tools: dict[str, ToolTally] = {}
    callers: dict[str, CallerTally] = {}
    traffic: dict[int, Traffic] = {}
    """By the second at which its step begins."""
    discovery: dict[str, Histogram] = {}
    registrations: dict[str, Registrations] = {}

    def tool(self, name: str) -> ToolTally:
        return self.tools.get(name) or _entry(self.tools, name, ToolTally, MAX_TOOLS)

    def caller(self, name: str) -> CallerTally:
        return self.callers.get(name) or _entry(self.callers, name, CallerTally, MAX_CALLERS)

    def note_registrations(self, worker: str, seen: Registrations) -> None:
        if worker in self.registrations or len(self.registrations) < MAX_WORKERS:
            self.registrations[worker] = self.registrations.get(worker, seen).joined(seen)

    def add(self, other: "Summary", step: int = 1) -> None:
        """Its traffic goes into steps of `step` seconds."""
        for name, tool in other.tools.items():
            self.tool(name).add(tool)
        for name, caller in other.callers.items():
            self.caller(name).add(caller)
        for second, traffic in other.traffic.items():
            self.traffic.setdefault(second - second % step, Traffic()).add(traffic)
        for name, histogram in other.discovery.items():
            self.discovery.setdefault(name, Histogram()).add(histogram)
        for worker, seen in other.registrations.items():
            self.note_registrations(worker, seen)

    def all_tools(self) -> ToolTally:
        total = ToolTally()
        for each in self.tools.values():
            total.add(each)
        return total


def _entry(table: dict[str, T], name: str, new: Callable[[], T], most: int) -> T:
    return table.setdefault(name if len(table) < most else OTHER, new())


def _add_counts(ours: dict[T, int], theirs: dict[T, int]) -> None:
    for key, count in theirs.items():
        ours[key] = ours.get(key, 0) + count
