"""For how long a link may wait, and the reason for taking it back. These functions are pure."""

from typing import Protocol

from toolbus.model.envelopes import Call, Link
from toolbus.model.errors import Cause, Kind
from toolbus.model.outcomes import Failure
from toolbus.stores.controls import paused
from toolbus.stores.ledger import OWNER_GRACE, RECONNECT_GRACE, Claim
from toolbus.stores.queues.queue import ACK_WAIT
from toolbus_bridge.calls.chains import no_worker
from toolbus_bridge.calls.tracking.state import Interest, TrackedCall
from toolbus_bridge.model.refusal import BROKER_AWAY

QUIET = 2.5
"""A worker that holds the call would have said so within this time."""
_RECOVERY = ACK_WAIT + 3
"""How long a call gets to reach a worker again, after it lost one or the broker."""


class ConnectionFacts(Protocol):
    epoch: int
    connected_at: float

    @property
    def is_up(self) -> bool: ...


class LocalFacts(Protocol):
    """What the bridge knows without asking the broker."""

    @property
    def connection(self) -> ConnectionFacts: ...
    def is_live(self, link: Link) -> bool: ...
    def is_paused(self, link: Link) -> bool: ...
    def has_rate(self, link: Link) -> bool: ...
    def successor(self, call: Call) -> Link | None: ...


def answer_margin(seconds: float) -> float:
    """How long before the caller's deadline work stops, so that the answer is in time."""
    return min(0.5, seconds / 10)


def answer_by(call: Call, began_elsewhere: bool, now: float) -> float:
    if began_elsewhere and call.deadline < now:
        return now + OWNER_GRACE + 5
    return call.deadline + answer_margin(call.deadline - call.accepted) / 2


def owner_grace(call: Call, claim: Claim | None, now: float) -> float:
    grace = claim.grace if claim else OWNER_GRACE
    # After the deadline an owner has nothing left to do but record the outcome.
    return grace if now < call.deadline else min(grace, RECONNECT_GRACE)


def next_look(state: TrackedCall, facts: LocalFacts, now: float, seconds: float | None) -> float:
    if seconds is None:
        # A call that ends before its worker hears of us sends us no notice.
        seconds = min(1.0, 0.05 + (now - state.entered) / 10) if state.adopted else 1.0
    due = _withdraw_at(state, facts)
    return min(now + seconds, due) if due > now else now + seconds


def _withdraw_at(state: TrackedCall, facts: LocalFacts) -> float:
    reconnected = facts.connection.connected_at
    upset = max(state.held_at, reconnected if reconnected > state.entered else 0.0)
    # A little after its start-by time, since a worker may just have taken it.
    due = state.call.start_by(max(state.waiting_since, upset)) + 0.25
    return min(max(due, upset + _RECOVERY), state.call.deadline)


def reason_to_withdraw(state: TrackedCall, facts: LocalFacts, now: float) -> Failure | None:
    call, link = state.call, state.call.link
    if not state.is_wanted:
        has_left = state.interest is not Interest.NONE
        return Failure(link.tool, Kind.CANCELLED, "was cancelled", caller_left=has_left)
    is_live, is_paused = facts.is_live(link), facts.is_paused(link)
    if now < _withdraw_at(state, facts) and (is_live or is_paused or not call.later_links):
        return None
    if state.held_at and not call.generation:
        return Failure(link.tool, Kind.TIMEOUT, "lost its worker, and no other took over")
    if not facts.connection.is_up:
        return Failure(
            link.tool, Kind.UNAVAILABLE, BROKER_AWAY, retry_after=5.0, cause=Cause.BROKER
        )
    if is_paused:
        return paused(link)
    if not is_live:
        return no_worker(link)
    again = max(1.0, link.policy.max_wait)
    if facts.has_rate(link):
        reason = "is at its rate limit, with no turn free in time"
        return Failure(link.tool, Kind.RATE_LIMIT, reason, retry_after=again)
    reason = "had no free worker in time"
    return Failure(link.tool, Kind.UNAVAILABLE, reason, retry_after=again, cause=Cause.BUSY)
