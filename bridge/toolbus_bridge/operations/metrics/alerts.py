"""Which alerts fire now. The Prometheus rules say the same in PromQL."""

import time
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from toolbus_bridge.observers.stats.history import MINUTE
from toolbus_bridge.observers.stats.tallies import Summary
from toolbus_bridge.operations.metrics.gauges import Gauges

LOOK_BACK = 5 * MINUTE
_ENTRIES = {
    "timeouts-in-a-row": (
        "Timeouts in a row",
        "See its calls: `toolbus calls --tool {tool}`. If one worker has all the timeouts, drain "
        "it. If the service is overloaded, limit the tool: `toolbus limit {tool} --concurrency 2`. "
        "If the work takes longer, raise `timeout`.",
    ),
    "registrations-failing": (
        "Registrations are failing",
        "Check the broker's disk, processor and log, and that its cluster has a leader. If many "
        "workers are starting, slow the rollout. They keep trying, so restart none.",
    ),
    "queued-with-no-worker": (
        "Calls are queued with no worker",
        "Start a worker, or mend its server; the calls then run by themselves. If the tool is not "
        "coming back, cancel them: `toolbus calls --tool {tool} --state waiting`.",
    ),
    "breaker-open": (
        "A breaker is open",
        "See its calls: `toolbus calls --tool {tool}`. For a long outage, pause it: "
        "`toolbus pause {tool}`. Once the cause is mended, reset the breaker: "
        "`toolbus reset-breaker {tool}`.",
    ),
    "new-dead-letters": (
        "New dead letters",
        "Once the cause is mended, replay or drop them: `toolbus dead list`. Before replaying one "
        "that may have taken effect, find out whether it did.",
    ),
}
"""Each alert's title, and its entry of the runbook in short."""


class FiringAlert(Struct):
    name: str
    """Also its anchor in the runbook."""
    title: str
    summary: str
    advice: str
    """What to do: its entry of the runbook, in short."""
    tool: str | None = None
    level: Literal["error", "warning"] = "error"
    """A warning is about calls that have ended, and says nothing of how the next will go."""


def firing(gauges: Gauges, recent: Summary) -> Iterator[FiringAlert]:
    """`recent` is of the last LOOK_BACK seconds."""
    for name, (condition, workers, _, in_a_row) in gauges.tools.items():
        if condition.queued and not workers:
            said = f"{name} has no worker, and {condition.queued} queued."
            yield _alert("queued-with-no-worker", said, name)
        if condition.is_open:
            said = f"{name} is not being tried, after {condition.failures} failures in a row."
            yield _alert("breaker-open", said, name)
        if in_a_row >= 3:
            yield _alert("timeouts-in-a-row", f"{name}'s last {in_a_row} attempts timed out.", name)
    if said := _registrations_failing(recent):
        yield _alert("registrations-failing", said)
    for each in gauges.shortages:
        title = "The disk is filling"
        yield FiringAlert("disk-filling", title, each.summary, each.advice, each.tool or None)
    letters = gauges.dead_letters
    if letters.kept and letters.last_written > time.time() - LOOK_BACK:
        said = (
            f"There are {letters.kept:,} dead letters, the newest"
            if letters.kept > 1
            else "There is 1 dead letter,"
        )
        alert = _alert("new-dead-letters", f"{said} from the last five minutes.")
        yield replace(alert, level="warning")


def _registrations_failing(recent: Summary) -> str:
    succeeded = sum(each.last[0] - each.first[0] for each in recent.registrations.values())
    failed = sum(each.last[1] - each.first[1] for each in recent.registrations.values())
    p99 = max((each.percentile(0.99) or 0.0 for each in recent.discovery.values()), default=0.0)
    if failed <= 0.05 * (succeeded + failed) or p99 <= 1:
        return ""
    return (
        f"{failed} of {succeeded + failed} registrations failed in five minutes, "
        f"and discovery's p99 is {p99:.1f} s."
    )


def _alert(name: str, summary: str, tool: str | None = None) -> FiringAlert:
    title, advice = _ENTRIES[name]
    return FiringAlert(name, title, summary, advice.format(tool=tool), tool)
