"""When the last worker of a version has gone, the version that takes over its queued calls.

Both share the call's record in the ledger, so a tool that must not repeat still starts only once.
"""

import functools

from msgspec.structs import replace

from toolbus.model.compatibility import breaking_changes
from toolbus.model.envelopes import Call, Link
from toolbus_bridge.catalog.directory import Directory
from toolbus_bridge.catalog.listing import Listed


def successor(directory: Directory, call: Call) -> Link | None:
    """Where the call's link would go if it were sent now, if it can go there as it is."""
    link = call.link
    # An approval is for the definition that its approver saw.
    if directory.is_live(link) or call.decision == "approved":
        return None
    old, new = directory.find(link), directory.index.tool(link.tool, link.ranges)
    if not (old and new and directory.is_live(new.link) and new.stage.runs and _fits(old, new)):
        return None
    # Each group has records of its own, so the new one would not see the old one's claim.
    if call.generation and new.link.group != link.group:
        return None
    # What the bridge has checked, and what the ledger relies on, must still hold.
    was, policy = link.policy, new.link.policy
    if (policy.risk, policy.idempotent) != (was.risk, was.idempotent):
        return None
    if policy.destructive and not was.destructive:
        return None
    policy = replace(policy, sensitive=tuple(dict.fromkeys((*was.sensitive, *policy.sensitive))))
    return replace(
        new.link, policy=policy, rename=link.rename, ranges=link.ranges, worker=link.worker
    )


@functools.lru_cache(maxsize=256)
def _fits(old: Listed, new: Listed) -> bool:
    is_same_source = old.provider == new.provider
    return is_same_source and not breaking_changes(old.input_schema, new.input_schema)
