"""Plain counts that add up in any order, so that any bridges' can be summed over any time."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from toolbus.model.codec import Record
from toolbus.model.errors import Kind
from toolbus_bridge.observers.stats.histograms import Durations, Histogram, add_counts

T = TypeVar("T")
SUCCESS = "success"
CANCELLED = Kind.CANCELLED.value
OTHER = "(other)"
MAX_TOOLS = 2000
MAX_CALLERS = 500
MAX_WORKERS = 2000
MAX_IN_A_ROW = 20
_MAX_FINE_BUCKETS = 40_000


class ToolTally(Record):
    outcomes: dict[str, int] = {}
    durations: Durations = msgspec.field(default_factory=Durations)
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
    repeats: int = 0
    """Requests that joined an earlier call. They are not among its calls."""
    cache_hits: int = 0
    """Nor are these, so that its latency and its failures stay those of the tool."""

    def add(self, other: "ToolTally") -> None:
        add_counts(self.outcomes, other.outcomes)
        self.durations.add(other.durations)
        self.turn_waits.add(other.turn_waits)
        self.retries += other.retries
        self.timeouts += other.timeouts
        self.fallbacks += other.fallbacks
        self.shed += other.shed
        self.deprecated += other.deprecated
        self.repeats += other.repeats
        self.cache_hits += other.cache_hits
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
    def cancelled(self) -> int:
        return self.outcomes.get(CANCELLED, 0)

    @property
    def failures(self) -> int:
        return self.calls - self.outcomes.get(SUCCESS, 0) - self.cancelled


class CallerTally(Record):
    calls: int = 0
    outdated: int = 0
    """Calls to another version than the newest."""
    cost: float = 0.0
    outcomes: dict[str, int] = {}
    """They fall short of `calls` where an older bridge has written."""
    repeats: int = 0
    roles: tuple[str, ...] = ()
    """Those that its tokens have claimed."""

    def note_roles(self, roles: tuple[str, ...]) -> None:
        self.roles = tuple(sorted({*self.roles, *roles}))

    @property
    def failures(self) -> int | None:
        """None if some of its calls were stored without their outcomes."""
        if sum(self.outcomes.values()) < self.calls:
            return None
        return self.calls - self.outcomes.get(SUCCESS, 0) - self.outcomes.get(CANCELLED, 0)

    def add(self, other: "CallerTally") -> None:
        add_counts(self.outcomes, other.outcomes)
        self.note_roles(other.roles)
        self.repeats += other.repeats
        self.calls += other.calls
        self.outdated += other.outdated
        self.cost += other.cost


class Traffic(Record):
    """All tools' calls, in one step of a chart."""

    failures: int = 0
    """With the cancelled calls, as older bridges count them."""
    durations: Durations = msgspec.field(default_factory=Durations)
    cancelled: int = 0

    def add(self, other: "Traffic") -> None:
        self.failures += other.failures
        self.cancelled += other.cancelled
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
    discovery: dict[str, Durations] = {}
    registrations: dict[str, Registrations] = {}
    unknown_tool_calls: int = 0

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
            self.discovery.setdefault(name, Durations()).add(histogram)
        for worker, seen in other.registrations.items():
            self.note_registrations(worker, seen)
        self.unknown_tool_calls += other.unknown_tool_calls

    def limit_detail(self) -> None:
        """Keep a record small enough to be read. The quietest tools' percentiles become rough."""
        left = _MAX_FINE_BUCKETS
        for tool in sorted(self.tools.values(), key=lambda each: -each.calls):
            if (left := left - len(tool.durations.fine)) < 0:
                tool.durations = Durations(tool.durations.buckets, tool.durations.seconds)

    def all_tools(self) -> ToolTally:
        total = ToolTally()
        for each in self.tools.values():
            total.add(each)
        return total


def _entry(table: dict[str, T], name: str, new: Callable[[], T], most: int) -> T:
    return table.setdefault(name if len(table) < most else OTHER, new())
