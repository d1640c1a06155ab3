"""Each thing that is wrong with the bus, with its cause and what to do. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from toolbus.model.catalog import LIBRARY_SUFFIX
from toolbus_bridge.catalog.departures import Departure, How
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.local_catalog import LATELY, LocalCatalog
from toolbus_bridge.catalog.presence import Presence
from toolbus_bridge.operations.diagnosis import waiting
from toolbus_bridge.operations.diagnosis.waiting import count
from toolbus_bridge.operations.health.examination import (
    Examination,
    Health,
    Level,
    departure_text,
    missed_text,
    refusals_text,
)
from toolbus_bridge.operations.health.troubles import FleetTroubles
from toolbus_bridge.operations.metrics.alerts import FiringAlert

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


def of_bridges(fleet: FleetTroubles, presence: Presence) -> Iterator[Finding]:
    told = fleet.by_bridge
    for said in sorted({said for each in told.values() for said in each.limits}):
        yield Finding(kind="broker_limit", level="error", title="Broker", cause=said)
    for said in sorted({said for each in told.values() for said in each.idle_hooks}):
        advice = "Correct the pattern, or start that tool's worker."
        yield Finding(kind="idle_hook", level="warning", title="Hooks", cause=said, advice=advice)
    for bridge, troubles in sorted(told.items()):
        for said in troubles.problems:
            yield Finding(kind="problem", level="error", title=bridge, cause=said)
        if troubles.is_blind:
            cause = "Its heartbeats are not stored or do not come back, so it cannot tell which "
            cause += "workers are alive."
            yield Finding(kind="stale", level="unknown", title=bridge, cause=cause, advice=_DOCTOR)
    advice = "See whether it is frozen, has died, or is cut off from the broker."
    silent = {*fleet.silent, *presence.lost_bridges} - presence.dispensable_bridges
    for bridge in sorted(silent - told.keys()):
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
    """Tools that ail for one and the same cause share a finding."""
    groups: dict[tuple[Health, str, str], list[Examination]] = defaultdict(list)
    for each in examined:
        found = each.diagnosis
        # If its health is unknown, the bridge's own finding says why, for all tools at once.
        if found.level in ("error", "warning") and found.health is not Health.UNKNOWN:
            groups[found.health, *_root(each)].append(each)
    for (_, by, name), group in groups.items():
        yield _of_tool(group[0]) if len(group) == 1 else _of_group(group, by, name)
    silent = {w for each in examined for w in each.holdings.silent.get(each.tool.link.tool, ())}
    for worker in sorted(silent):
        cause = "It does not answer, so nothing is known of the calls that it holds."
        advice = "See whether it is frozen, or has just died."
        yield Finding(kind="silent", level="unknown", title=worker, cause=cause, advice=advice)


def _root(examined: Examination) -> tuple[str, str]:
    """What sort of thing ails a tool, and which."""
    found, link = examined.diagnosis, examined.tool.link
    if found.health in (Health.NO_WORKER, Health.OFFLINE) and not examined.has_workers:
        if problems := waiting.problems_of(examined.catalog, link):
            return "problem", problems[0][0]
        return "worker", examined.departure.worker if examined.departure else ""
    if found.health is Health.DISK_FULL:
        return "disk", found.cause
    if found.health is Health.REFUSING and examined.refusals:
        return "refusal", examined.refusals.reason
    return "tool", link.tool


def _of_tool(examined: Examination) -> Finding:
    name, found = examined.tool.link.tool, examined.diagnosis
    return Finding(
        kind=found.health,
        level=found.level,
        title=name,
        cause=found.cause,
        advice=found.advice,
        tools=[name],
        can_forget=examined.can_forget,
    )


def _of_group(group: Sequence[Examination], by: str, name: str) -> Finding:
    first, finding = group[0], _of_tool(group[0])
    finding.title, finding.tools = count(len(group), "tool"), [e.tool.link.tool for e in group]
    if by == "refusal":
        finding.cause = f"Callers were told that the tool {name}."
        finding.advice = "See them in the audit log: `toolbus audit`."
    elif by != "disk":
        finding.cause = f"No worker serves these {len(group):,} tools."
        finding.advice = waiting.no_worker(first.catalog, first.tool.link).advice
        if by == "problem":
            finding.cause += f" {name}"
        elif first.departure:
            finding.title = name
            finding.cause += f" {departure_text(first.catalog, first.departure)}"
        if queued := sum(each.condition.queued for each in group):
            finding.cause += f" They have {count(queued, 'call')} queued."
    if finding.kind == Health.OFFLINE:
        finding.cause += f" {missed_text(sum(each.in_vain for each in group))}"
    elif refused := sum(each.refusals.count for each in group if each.refusals):
        finding.cause += f" The bus refused {count(refused, 'call')} of them in the last minute."
    return finding


def of_libraries(catalog: LocalCatalog, told: Iterable[Examination]) -> Iterator[Finding]:
    """Prompts and resources that have lost their worker, unless its tools say so already."""
    named = {e.departure.worker for e in told if e.departure and e.diagnosis.level == "error"}
    live = [each for each in catalog.libraries if catalog.workers_of(each)]
    for each in catalog.libraries:
        name, gone = each.link.tool, catalog.departure_of([each])
        if not gone or gone.worker in named or not _is_missed(catalog, each, gone):
            continue
        if any(other.link.tool == name or _offers(other) == _offers(each) for other in live):
            continue
        source = name.removesuffix(LIBRARY_SUFFIX)
        cause = f"No worker serves the prompts and resources of {source}."
        yield Finding(
            kind="no_library",
            level="warning",
            title=source,
            cause=f"{cause} {departure_text(catalog, gone)}",
            advice=waiting.no_worker(catalog, each.link).advice,
        )


def _is_missed(catalog: LocalCatalog, library: CatalogEntry, gone: Departure) -> bool:
    """A library cannot be forgotten. So this lapses, or ends when its worker's tools are."""
    presence, definition = catalog.presence, library.definition
    return (
        gone.how is not How.DROPPED
        and not catalog.is_nobodys(library)
        and presence.unserved_for(definition.group, definition.key) <= LATELY
        and catalog.forgotten.isdisjoint(presence.served_by(gone.worker))
    )


def _offers(library: CatalogEntry) -> dict[str, object]:
    """What stays the same if its source is renamed."""
    return library.definition.listing | {"name": ""}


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


def of_alerts(alerts: Iterable[FiringAlert], told: Iterable[Finding]) -> Iterator[Finding]:
    """Those that fire, unless an error already says the same."""
    causes = "\n".join(each.cause for each in told if each.level == "error")
    for each in alerts:
        if each.summary not in causes:
            yield Finding(
                kind="alert",
                level=each.level,
                title=each.title,
                cause=each.summary,
                advice=each.advice,
            )


def nothing_to_call(has_tools: bool) -> Finding:
    cause = "Every tool is out of use." if has_tools else "No worker has registered a tool."
    advice = "Start a worker with `toolbus worker TARGET`, and its tools appear here."
    return Finding(kind="no_tools", level="off", title="Tools", cause=cause, advice=advice)
