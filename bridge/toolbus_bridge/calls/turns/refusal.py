"""Refuse at once a call that would only wait in vain. These functions are pure."""

from toolbus.model.envelopes import Call, Failure, Link
from toolbus.model.errors import Kind
from toolbus.model.policy import Rate
from toolbus_bridge.calls.turns.line import Place


def full_queue(link: Link) -> Failure:
    reason = "has no room in its queue for more of your calls"
    return Failure(link.tool, Kind.UNAVAILABLE, reason, retry_after=1.0)


def too_long_a_wait(
    call: Call, place: Place, rates: tuple[Rate, ...], now: float
) -> Failure | None:
    """In doubt a call waits, so this counts only the calls that have not gone out yet."""
    line = place.line
    allowed = max(0.0, min(call.start_by(call.hop.entered), call.end_by - line.run_time) - now)

    def waits(ahead: float) -> tuple[float, float]:
        """The seconds until its turn under the rates, and until a worker has a place for it."""
        paced = max(((ahead - each.burst) * each.interval for each in rates), default=0.0)
        return paced, ahead * line.run_time / line.places

    if max(waits(line.at_most_ahead())) <= allowed:
        return None
    paced, queued = waits(line.ahead_of(place.caller, place.weight))
    if (too_long := max(paced, queued) - allowed) <= 0:
        return None
    tool, again = call.link.tool, max(1.0, too_long)
    if paced > queued:
        reason = "is at its rate limit, with no turn free in time"
        return Failure(tool, Kind.RATE_LIMIT, reason, retry_after=again)
    reason = (
        f"is so busy that the call would wait about {max(1, round(queued))} s, which is too long"
    )
    return Failure(tool, Kind.UNAVAILABLE, reason, retry_after=again)
