"""Refuse at once a call that would only wait in vain. These functions are pure."""

from toolbus.model.envelopes import Call, Link
from toolbus.model.errors import Cause, Kind
from toolbus.model.outcomes import Failure
from toolbus.model.policy import Rate
from toolbus_bridge.calls.turns.line import Place

_ENOUGH_RUNS = 3
"""The first calls may have paid for a server's start."""


def full_queue(link: Link) -> Failure:
    reason = "has no room in its queue for more of your calls"
    return Failure(link.tool, Kind.UNAVAILABLE, reason, retry_after=1.0, cause=Cause.BUSY)


def too_long_a_wait(
    call: Call, place: Place, rates: tuple[Rate, ...], now: float
) -> Failure | None:
    """In doubt a call waits, so this counts only the calls that have not gone out yet."""
    line, since, tool = place.line, call.hop.entered, call.link.tool
    start_by, run_time = call.start_by(since), 0.0
    if line.runs >= _ENOUGH_RUNS:
        until = min(call.end_by, call.wanted_by) if call.wanted_by > now else call.end_by
        start_by = min(start_by, line.run_times.latest_start(since, until, now))
        run_time = line.run_times.mean(now) or 0.0
    allowed = max(0.0, start_by - now)

    def waits(ahead: float) -> tuple[float, float]:
        """The seconds until its turn under the rates, and until a worker has a place for it."""
        paced = max(((ahead - each.burst) * each.interval for each in rates), default=0.0)
        return paced, ahead * run_time / line.places

    if max(waits(line.at_most_ahead())) <= allowed:
        return None
    paced, queued = waits(line.ahead_of(place.caller, place.weight))
    if (too_long := max(paced, queued) - allowed) <= 0:
        return None
    kind, reason = Kind.RATE_LIMIT, "is at its rate limit, with no turn free in time"
    if queued > paced:
        kind, reason = Kind.UNAVAILABLE, f"is too busy: the call would wait {queued:.1f} s or more"
    return Failure(tool, kind, reason, retry_after=max(1.0, too_long), shed=True)
