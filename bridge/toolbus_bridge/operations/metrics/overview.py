"""The overview of a window of history, and of how the bus stands now.

A share is from 0 to 1. It is null, as a mean or a percentile is, where nothing was counted.
A cancelled call is neither a success nor a failure, and a repeat is not a call.
"""

import heapq
import math
from collections.abc import Iterable

from msgspec import Struct

from toolbus_bridge.model.results import timestamp
from toolbus_bridge.observers.stats.tallies import CANCELLED, SUCCESS, Summary, ToolTally, Traffic
from toolbus_bridge.operations.balances import CallerBudget
from toolbus_bridge.operations.metrics.alerts import FiringAlert
from toolbus_bridge.operations.metrics.coverage import Coverage
from toolbus_bridge.operations.metrics.gauges import Gauges

_MAX_POINTS = 200


class HealthFigures(Struct):
    tools_callable: int
    tools_registered: int
    calls: int
    """With those that were refused or cancelled."""
    success_rate: float | None
    """Of the calls that were not cancelled."""
    mean_seconds: float | None
    errors: dict[str, int]
    """By kind, the most frequent first. A tool's own `isError` is "tool_error"."""
    callers_on_newest: float | None
    """The share of callers all of whose calls went to the newest version of their tool."""
    deprecated_calls: float | None
    """The share of calls that went to a version that is being retired."""
    cancelled: int
    repeats: int
    """Requests that were recognised as repeats, and joined an earlier call."""
    cache_hits: int
    """Requests that the cache answered. They are not among the calls."""
    unknown_tool_calls: int
    """Requests that named no listed tool. They are not among the calls."""
    unrecorded_seconds: float
    """For how much of the window no bridge is known to have counted."""
    warnings: list[str]
    """What these figures lack, and why."""


class ChartPoint(Struct):
    time: str
    """When its step begins."""
    calls: int
    failures: int
    mean_seconds: float | None
    p50_seconds: float | None
    p95_seconds: float | None
    p99_seconds: float | None
    slowest_seconds: float | None
    rough: bool
    """Some calls were stored without detail: the percentiles may be several times off."""
    cancelled: int
    unrecorded_seconds: float
    """For how much of the step no bridge is known to have counted."""


class ToolCounts(Struct):
    tool: str
    calls: int
    failures: int
    errors: dict[str, int]
    mean_seconds: float | None
    p95_seconds: float | None
    retries: int
    fallbacks: int
    turn_wait_seconds: float
    cost: float
    slowest_seconds: float | None
    rough: bool
    """Some calls were stored without detail: the percentile may be several times off."""
    cancelled: int
    repeats: int
    cache_hits: int


class Cost(Struct):
    name: str
    cost: float
    calls: int


class Overview(Struct):
    since: str
    until: str
    step_seconds: int
    health: HealthFigures
    series: list[ChartPoint]
    """One for each step, the oldest first. The last is still filling."""
    tools: list[ToolCounts]
    """Those with any count in the window, by name."""
    busiest: list[ToolCounts]
    """Ten at most."""
    cost_by_tool: list[Cost]
    """The highest first, and only what has a cost."""
    cost_by_caller: list[Cost]
    alerts: list[FiringAlert]
    """Those that fire now, whatever the window."""
    budgets: list[CallerBudget] = []
    """How they stand now, the nearest to being spent first."""


def overview(coverage: Coverage, gauges: Gauges, alerts: Iterable[FiringAlert]) -> Overview:
    window, summary = coverage.window, coverage.window.summary
    tools = [_counts(name, tally) for name, tally in sorted(summary.tools.items())]
    step = window.step * math.ceil((window.until - window.since) / window.step / _MAX_POINTS)
    callers = summary.callers.items()
    return Overview(
        since=timestamp(window.since),
        until=timestamp(window.until),
        step_seconds=step,
        health=_health(coverage, gauges),
        series=_series(coverage, step),
        tools=tools,
        busiest=heapq.nlargest(10, (each for each in tools if each.calls), lambda it: it.calls),
        cost_by_tool=_highest_first(Cost(each.tool, each.cost, each.calls) for each in tools),
        cost_by_caller=_highest_first(Cost(name, each.cost, each.calls) for name, each in callers),
        alerts=list(alerts),
    )


def _health(coverage: Coverage, gauges: Gauges) -> HealthFigures:
    summary = coverage.window.summary
    total, callers = summary.all_tools(), [e for e in summary.callers.values() if e.calls]
    return HealthFigures(
        tools_callable=sum(each.is_callable for each in gauges.tools.values()),
        tools_registered=len(gauges.tools),
        calls=total.calls,
        success_rate=_share(total.outcomes.get(SUCCESS, 0), total.calls - total.cancelled),
        mean_seconds=total.durations.mean,
        errors=_errors(total),
        callers_on_newest=_share(sum(not each.outdated for each in callers), len(callers)),
        deprecated_calls=_share(total.deprecated, total.calls),
        cancelled=total.cancelled,
        repeats=total.repeats,
        cache_hits=total.cache_hits,
        unknown_tool_calls=summary.unknown_tool_calls,
        unrecorded_seconds=coverage.unrecorded(),
        warnings=coverage.warnings,
    )


def _series(coverage: Coverage, step: int) -> list[ChartPoint]:
    window = coverage.window
    # Steps begin at multiples of their length, so that a chart does not shift as time passes.
    starts = range(window.since - window.since % step, int(window.until) + 1, step)
    (stepped := Summary()).add(Summary(traffic=window.summary.traffic), step)
    return [
        _point(at, stepped.traffic.get(at) or Traffic(), coverage.unrecorded(at, at + step))
        for at in starts
    ]


def _point(start: int, traffic: Traffic, unrecorded: float) -> ChartPoint:
    took = traffic.durations
    return ChartPoint(
        time=timestamp(start),
        calls=took.count,
        failures=traffic.failures - traffic.cancelled,
        mean_seconds=took.mean,
        p50_seconds=_rounded(took.percentile(0.5)),
        p95_seconds=_rounded(took.percentile(0.95)),
        p99_seconds=_rounded(took.percentile(0.99)),
        slowest_seconds=_rounded(took.slowest),
        rough=took.is_rough,
        cancelled=traffic.cancelled,
        unrecorded_seconds=unrecorded,
    )


def _counts(name: str, tally: ToolTally) -> ToolCounts:
    return ToolCounts(
        tool=name,
        calls=tally.calls,
        failures=tally.failures,
        errors=_errors(tally),
        mean_seconds=tally.durations.mean,
        p95_seconds=_rounded(tally.durations.percentile(0.95)),
        retries=tally.retries,
        fallbacks=tally.fallbacks,
        turn_wait_seconds=tally.turn_waits.seconds,
        cost=tally.cost,
        slowest_seconds=_rounded(tally.durations.slowest),
        rough=tally.durations.is_rough,
        cancelled=tally.cancelled,
        repeats=tally.repeats,
        cache_hits=tally.cache_hits,
    )


def _errors(tally: ToolTally) -> dict[str, int]:
    by_count = sorted(tally.outcomes.items(), key=lambda each: (-each[1], each[0]))
    return {kind: count for kind, count in by_count if kind not in (SUCCESS, CANCELLED)}


def _highest_first(costs: Iterable[Cost]) -> list[Cost]:
    return sorted((each for each in costs if each.cost), key=lambda each: (-each.cost, each.name))


def _rounded(seconds: float | None) -> float | None:
    """As in the list of calls."""
    return None if seconds is None else round(seconds, 3)


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
