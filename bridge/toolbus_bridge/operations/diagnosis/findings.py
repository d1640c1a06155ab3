"""Each thing that is wrong with the bus, with its cause and what to do. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.operations.diagnosis import waiting
from toolbus_bridge.operations.diagnosis.health import (
    Examination,
    Health,
    departure_text,
    refusals_text,
)
from toolbus_bridge.operations.diagnosis.troubles import FleetTroubles
from toolbus_bridge.operations.diagnosis.waiting import count
from toolbus_bridge.operations.metrics.alerts import FiringAlert

Level = Literal["error", "unknown", "off", "warning", "ok"]
"""Worst first."""
_DOCTOR = "To check the broker, run `toolbus doctor`."


class Finding(Struct, kw_only=True):
    kind: str
    """A tool's health, or what else it is about, such as `broker_away`."""
    level: Level
    title: str
    """The tool, the process or the alert that it is about."""
    cause: str
    advice: str = ""
    tools: list[str] = []
    """Those whose health it explains."""
    can_forget: bool = False
    """Those tools have no worker, and none says that it will serve them again."""


def broker_away() -> Finding:
    cause = "This bridge cannot reach the broker, so it refuses calls and knows of no worker."
    advice = f"Start nats-server, or mend the network. {_DOCTOR}"
    return Finding(kind="broker_away", level="error", title="Broker", cause=cause, advice=advice)


def unread(what: str, why: str) -> Finding:
    cause = f"{what} could not be read: {why}."
    return Finding(kind="unread", level="unknown", title="Broker", cause=cause, advice=_DOCTOR)


def of_bridges(fleet: FleetTroubles, lost: Iterable[str]) -> Iterator[Finding]:
    told = fleet.by_bridge
    for said in sorted({said for each in told.values() for said in each.limits}):
        yield Finding(kind="broker_limit", level="error", title="Broker", cause=said)
    for bridge, troubles in sorted(told.items()):
        for said in troubles.problems:
            yield Finding(kind="problem", level="error", title=bridge, cause=said)
        if troubles.is_blind:
            cause = "Its heartbeats are not stored or do not come back, so it cannot tell which "
            cause += "workers are alive."
            yield Finding(kind="stale", level="unknown", title=bridge, cause=cause, advice=_DOCTOR)
    advice = "See whether it is frozen, has died, or is cut off from the broker."
    for bridge in sorted({*fleet.silent, *lost} - told.keys()):
        cause = "It has gone silent without saying that it stops, and may be refusing calls."
        yield Finding(kind="silent", level="unknown", title=bridge, cause=cause, advice=advice)
    for bridge in fleet.older:
        cause = "It is of an older release, which does not say whether it refuses calls."
        yield Finding(kind="older", level="warning", title=bridge, cause=cause)


def of_refusals(fleet: FleetTroubles, tools: Iterable[str]) -> Iterator[Finding]:
    """For those of `tools` that were refused, when no examination says so."""
    for tool in sorted(fleet.refused.keys() & set(tools)):
        cause = refusals_text(fleet.refused[tool])
        yield Finding(kind=Health.REFUSING, level="error", title=tool, cause=cause, tools=[tool])


def of_tools(examined: Sequence[Examination]) -> Iterator[Finding]:
    """Tools that have lost one worker or one server share a finding."""
    groups: dict[tuple[str, str], list[Examination]] = defaultdict(list)
    for each in examined:
        if each.diagnosis.level not in ("error", "warning"):
            continue
        link, key = each.tool.link, ("tool", each.tool.link.tool)
        if each.diagnosis.health is Health.UNKNOWN:
            continue  # The bridge's own finding says why, for all tools at once.
        if each.diagnosis.health is Health.NO_WORKER and not each.has_workers:
            if problems := waiting.problems_of(each.catalog, link):
                key = ("problem", problems[0][0])
            else:
                key = ("worker", each.departure.worker if each.departure else "")
        groups[key].append(each)
    for (by, name), group in groups.items():
        yield _of_tool(group[0], by) if len(group) == 1 else _of_group(group, by, name)
    silent = {w for each in examined for w in each.holdings.silent.get(each.tool.link.tool, ())}
    for worker in sorted(silent):
        cause = "It does not answer, so nothing is known of the calls that it holds."
        advice = "See whether it is frozen, or has just died."
        yield Finding(kind="silent", level="unknown", title=worker, cause=cause, advice=advice)


def _of_tool(examined: Examination, by: str) -> Finding:
    name, found = examined.tool.link.tool, examined.diagnosis
    return Finding(
        kind=found.health,
        level="error" if found.level == "error" else "warning",
        title=name,
        cause=found.cause,
        advice=found.advice,
        tools=[name],
        can_forget=by == "worker",
    )


def _of_group(group: Sequence[Examination], by: str, name: str) -> Finding:
    first, cause = group[0], f"No worker serves these {len(group):,} tools."
    title, advice = count(len(group), "tool"), waiting.no_worker(first.catalog, first.tool.link)
    if by == "problem":
        cause += f" {name}"
    elif first.departure:
        title, cause = name, f"{cause} {departure_text(first.departure)}"
    if queued := sum(each.condition.queued for each in group):
        cause += f" They have {count(queued, 'call')} queued."
    if refused := sum(each.refusals.count for each in group if each.refusals):
        cause += f" The bus refused {count(refused, 'call')} of them in the last minute."
    return Finding(
        kind=Health.NO_WORKER,
        level="error",
        title=title,
        cause=cause,
        advice=advice.advice,
        tools=[each.tool.link.tool for each in group],
        can_forget=by == "worker",
    )


def of_problems(catalog: LocalCatalog, told: Iterable[Finding]) -> Iterator[Finding]:
    """What workers and the catalog report, unless a finding already quotes it."""
    causes = "\n".join(each.cause for each in told)
    reported = {
        problem: (worker.process, topic.advice)
        for worker in catalog.workers
        for problem, topic in zip(worker.problems, worker.topics, strict=False)
    }
    for problem in catalog.problems:
        if problem not in causes:
            title, advice = reported.get(problem, ("Catalog", ""))
            level: Level = "warning" if problem in catalog.index.doubts else "error"
            yield Finding(kind="problem", level=level, title=title, cause=problem, advice=advice)


def of_self_tests(problems: Mapping[str, str]) -> Iterator[Finding]:
    for said, tool in problems.items():
        advice = f"To see why, and once it is mended, test it again: `toolbus check {tool}`."
        yield Finding(kind="self_test", level="warning", title=tool, cause=said, advice=advice)


def of_alerts(alerts: Iterable[FiringAlert]) -> Iterator[Finding]:
    for each in alerts:
        yield Finding(
            kind="alert", level="error", title=each.title, cause=each.summary, advice=each.advice
        )


def nothing_to_call(has_tools: bool) -> Finding:
    cause = "Every tool is out of use." if has_tools else "No worker has registered a tool."
    advice = "Start a worker with `toolbus worker TARGET`, and its tools appear here."
    return Finding(kind="no_tools", level="off", title="Tools", cause=cause, advice=advice)
