"""A request that ends in the bridge, before anything is published for it."""

import time
from dataclasses import dataclass

from mcp import MCPError
from mcp_types import INTERNAL_ERROR

from toolbus.broker.limits import size
from toolbus.model.credentials import Lack
from toolbus.model.envelopes import Call
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Failure, Outcome
from toolbus.stores.budgets import SHARES
from toolbus.stores.disk import Disk

BROKER_AWAY = "could not be queued, because the broker is away"
NO_WORKER = "has no running worker"


@dataclass(eq=False)
class RefusedError(Exception):
    kind: Kind
    reason: str
    """The rest of a sentence that starts with the tool's name."""
    retry_after: float | None = None
    never_ran: bool = True
    """False if an earlier request with the same key may have run."""
    advice: str = ""
    lack: Lack | None = None
    cause: str = ""

    def __str__(self) -> str:
        return self.reason

    @classmethod
    def disk_full(cls) -> "RefusedError":
        return cls(Kind.UNAVAILABLE, "found the broker's disk full", 5.0)

    @classmethod
    def over_budget(cls, disk: Disk, store: str, need: int) -> "RefusedError":
        share = SHARES[store]
        if need > (most := share.budget / 100 * disk.limit):
            reason = f"needs {size(need)} of the broker's disk, which has {size(most)} for all"
            least = size(need * 100 / share.budget)
            advice = f"send less, or have the broker's {disk.setting} raised above {least}"
            return cls(Kind.UNAVAILABLE, f"{reason} {share.holds}", advice=advice)
        cause = ", which is full" if disk.usage[store].is_squeezed else f" for {share.holds}"
        reason = f"has no room left on the broker's disk{cause}"
        return cls(Kind.UNAVAILABLE, reason, 5.0 if store == "calls" else 60.0)

    def outcome(self, call: Call) -> Outcome:
        safe = self.kind is not Kind.OUTCOME_UNKNOWN
        failure = Failure(call.tool, self.kind, self.reason, safe, self.retry_after, self.advice)
        failure.lack, failure.cause = self.lack, self.cause
        version = call.link.version if call.link.tool == call.tool else ""
        return Outcome(
            0, call.tool, version, time.time(), failures=(failure,), never_ran=self.never_ran
        )


def broker_away() -> MCPError:
    """For a request that has no call to fail."""
    return MCPError(INTERNAL_ERROR, "The broker is away; ask again shortly.")
