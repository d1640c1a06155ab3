"""Which version of a tool a call gets: as it comes in, and when that version's workers have gone.

`listed` is always one tool's listed versions, in the order of `preferred_first`.
"""

import functools
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from toolbus.model.envelopes import Call, Link
from toolbus.model.errors import Kind
from toolbus.model.tools.compatibility import breaking_changes
from toolbus.model.versions import is_in
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.model import retirement
from toolbus_bridge.model.refusal import RefusedError

IsLive = Callable[[Link], bool]


def preferred_first(versions: Iterable[CatalogEntry], is_live: IsLive) -> list[CatalogEntry]:
    """One that is not retired comes first, then a stable one, a live one, and the newest."""
    return sorted(
        versions,
        key=lambda it: (it.stage.runs, not it.version.prerelease, is_live(it.link), it.version),
        reverse=True,
    )


def choose(
    listed: Sequence[CatalogEntry], ranges: tuple[str, ...], is_live: IsLive
) -> CatalogEntry | None:
    """The newest live version in the ranges. With no ranges, the preferred one."""
    if not ranges:
        return listed[0] if listed else None
    return max(
        (each for each in listed if is_in(each.version, ranges)),
        key=lambda each: (each.stage.runs, is_live(each.link), each.version),
        default=None,
    )


def check_version(
    tool: CatalogEntry,
    ranges: tuple[str, ...],
    listed: Sequence[CatalogEntry],
    known: Sequence[CatalogEntry],
    on_retiring: Callable[[Link], None],
) -> None:
    """Raise RefusedError if `tool` is outside the call's ranges, or no longer runs.

    `known` also has the versions that are no longer listed. If the call asks for one that is being
    retired, `on_retiring` hears of it, whether or not the call is refused.
    """
    running = [each.link.version for each in listed if each.stage.runs]
    if not is_in(tool.version, ranges):
        removed = [each for each in known if not each.stage.runs and is_in(each.version, ranges)]
        if not removed:
            wanted, has = " and ".join(ranges), ", ".join(running) or "none"
            raise RefusedError(Kind.NOT_FOUND, f"has no version in {wanted} (it has {has})")
        tool = max(removed, key=lambda each: each.version)
    if tool.link.policy.is_retiring:
        on_retiring(tool.link)
    if not tool.stage.runs:
        raise retirement.refusal(tool.link.version, tool.link.policy, running)


def successor(
    call: Call, old: CatalogEntry | None, listed: Sequence[CatalogEntry], is_live: IsLive
) -> Link | None:
    """The version that takes over a queued call of `old`, once the last worker of that has gone.

    Both share the call's record in the ledger, so a tool that must not repeat starts only once.
    """
    link = call.link
    # An approval is for the definition that its approver saw.
    if is_live(link) or call.decision == "approved":
        return None
    new = choose(listed, link.ranges, is_live)
    if not (old and new and is_live(new.link) and new.stage.runs and _fits(old, new)):
        return None
    # Each group has records of its own, so the new one would not see the old one's claim.
    if call.generation and new.link.group != link.group:
        return None
    # What the bridge has checked, and what the ledger relies on, must still hold.
    was, policy = link.policy, new.link.policy
    if (policy.risk, policy.idempotent) != (was.risk, was.idempotent):
        return None
    if policy.resumable != was.resumable:
        return None
    if policy.destructive and not was.destructive:
        return None
    policy = replace(policy, sensitive=tuple(dict.fromkeys((*was.sensitive, *policy.sensitive))))
    return replace(
        new.link, policy=policy, rename=link.rename, ranges=link.ranges, worker=link.worker
    )


@functools.lru_cache(maxsize=256)
def _fits(old: CatalogEntry, new: CatalogEntry) -> bool:
    is_same_source = old.provider == new.provider
    return is_same_source and not breaking_changes(old.input_schema, new.input_schema)
