"""Puts inner calls under their parents, and says what a parent waits for. There is no I/O here."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from toolbus.model.lineage import MAX_NESTING
from toolbus_bridge.operations.diagnosis.call_views import CallSummary
from toolbus_bridge.operations.diagnosis.finished import CallState
from toolbus_bridge.operations.diagnosis.waiting import Why, count


def below(parents: Collection[str | None], calls: Iterable[CallSummary]) -> list[CallSummary]:
    """The inner calls of `parents`, oldest first. Each is followed by its own, one level deeper."""
    by_parent = _by_parent(calls)
    found: list[CallSummary] = []

    def add(call: CallSummary, depth: int) -> None:
        found.append(replace(call, depth=depth))
        for inner in by_parent.pop(call.id, ()):
            add(inner, depth + 1)

    for call in sorted((e for parent in parents for e in by_parent.pop(parent, ())), key=_age):
        add(call, 0)
    return found


def nested(calls: Collection[CallSummary]) -> list[CallSummary]:
    """All of them. One whose parent is not among them stands at the top level."""
    return below({each.parent for each in calls} - {each.id for each in calls}, calls)


def with_waits(calls: Collection[CallSummary]) -> list[CallSummary]:
    """The same calls under way, but one whose tool awaits inner calls is said to wait for those."""
    by_parent = _by_parent(calls)
    return [_waiting(each, by_parent) if each.id in by_parent else each for each in calls]


def _waiting(call: CallSummary, by_parent: dict[str | None, list[CallSummary]]) -> CallSummary:
    # Between two attempts, or without its worker, it has a reason of its own.
    if call.state is not CallState.RUNNING:
        return call
    chain, inner = list[str](), call
    while inner.state is CallState.RUNNING and inner.id in by_parent and len(chain) < MAX_NESTING:
        awaited = by_parent[inner.id]
        # One that is held up says more than one that runs.
        inner = min(awaited, key=lambda e: (e.why is not Why.APPROVAL, not e.why))
        others = f" (and {count(len(awaited) - 1, 'other')})" if len(awaited) > 1 else ""
        chain.append(f"its inner call of {inner.tool}{others}")
    said = f"Waits for {', which waits for '.join(chain)}"
    cause = f"{said}: {inner.cause}" if inner.why else f"{said}, which is running."
    why, state = Why.INNER_CALL, CallState.WAITING
    return replace(call, state=state, why=why, cause=cause, advice=inner.advice)


def _by_parent(calls: Iterable[CallSummary]) -> dict[str | None, list[CallSummary]]:
    by_parent: dict[str | None, list[CallSummary]] = defaultdict(list)
    for call in sorted(calls, key=_age):
        by_parent[call.parent].append(call)
    return by_parent


def _age(call: CallSummary) -> str:
    return call.began
