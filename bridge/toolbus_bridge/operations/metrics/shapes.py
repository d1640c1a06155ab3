"""What `GET /admin/overview` and `GET /admin/heartbeats` answer.

Times are ISO text, and durations are seconds. A share is from 0 to 1. It is null, as a mean or a
percentile is, when there was nothing to take it of.
"""

from typing import Literal

from msgspec import Struct


class HealthFigures(Struct):
    tools_callable: int
    tools_registered: int
    calls: int
    success_rate: float | None
    mean_seconds: float | None
    errors: dict[str, int]
    """By kind, the most frequent first. A tool's own `isError` is "tool_error"."""
    callers_on_newest: float | None
    """The share of callers all of whose calls went to the newest version of their tool."""
    deprecated_calls: float | None
    """The share of calls that went to a version that is being retired."""


class ChartPoint(Struct):
    time: str
    """When its step begins."""
    calls: int
    failures: int
    mean_seconds: float | None
    p50_seconds: float | None
    p95_seconds: float | None
    p99_seconds: float | None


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


class Cost(Struct):
    name: str
    cost: float
    calls: int


class FiringAlert(Struct):
    name: str
    """Also its anchor in the runbook."""
    title: str
    summary: str
    advice: str
    """What to do: its entry of the runbook, in short."""
    tool: str | None = None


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


class Period(Struct):
    start: str
    end: str
    seconds: float


class WorkerHistory(Struct):
    worker: str
    state: Literal["present", "left", "lost"]
    """A worker that "left" said so; a "lost" one fell silent."""
    present: list[Period]
    gaps: list[Period]
    """When it was silent while a bridge watched, and then came back."""


class HeartbeatHistory(Struct):
    since: str
    until: str
    workers: list[WorkerHistory]
    """The last seen first."""
    left_out: int
    """How many more workers there were than the limit."""
    unwatched: list[Period]
    """When no bridge watched, so that nothing is known of any worker."""
