"""How long calls wait for a turn, reckoned from all who wait for the same limit anywhere."""

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass

from toolbus.broker.inquiries import Live, Phase
from toolbus.model.call_ids import began_at
from toolbus.model.envelopes import Link
from toolbus.stores.limits.forecast import forecast
from toolbus.stores.limits.limiter import Limiter, name_in_line
from toolbus.stores.limits.schedule import TurnRequest
from toolbus_bridge.operations.diagnosis import waiting
from toolbus_bridge.operations.diagnosis.live_calls import FoundCalls
from toolbus_bridge.operations.diagnosis.waiting import Reason, Why

_MOST_CALLS = 5000
"""Of one limit. Playing more through would hold up the bridge, so the youngest get no estimate."""


def limit_of(live: Live, link: Link) -> str | None:
    """Calls can delay each other's turns only if they have this in common."""
    rates = link.policy.rates if live.paced_until is None else live.caller_rates
    return rates[0].scope if rates else None


@dataclass
class Estimator:
    _limiter: Limiter

    async def add_to(
        self, reasons: dict[str, Reason], calls: FoundCalls, links: dict[str, Link]
    ) -> None:
        """Say in each reason for how long a turn is waited for. Both are by call id."""
        waits = [key for key in sorted(reasons) if reasons[key].why in (Why.TURN, Why.CALLER_RATE)]
        by_limit: dict[str, dict[TurnRequest, str]] = defaultdict(dict)
        for call_id in waits:
            request = _request(calls.live[call_id], links[call_id], reasons[call_id], calls)
            if request and len(rivals := by_limit[request.rates[0].scope]) < _MOST_CALLS:
                rivals[request] = call_id
            elif request:
                reasons[call_id] = reasons[call_id]._replace(until=0.0)
        too_late = set()
        for scope, rivals in by_limit.items():
            schedule, lines = await self._limiter.standing(scope)
            turns = await asyncio.to_thread(forecast, schedule, lines, rivals, time.time())
            for request, call_id in rivals.items():
                turn = turns.get(request)
                reasons[call_id] = reasons[call_id]._replace(until=turn.at if turn else 0.0)
                if turn and not turn.booked:
                    too_late.add(call_id)
        for call_id in waits:
            reasons[call_id] = _worded(reasons[call_id], call_id in too_late, bool(calls.warnings))


def _request(live: Live, link: Link, reason: Reason, calls: FoundCalls) -> TurnRequest | None:
    """None if the call has its turn already, or waits for something that no schedule shows."""
    since, by = live.entered or began_at(live.id), live.start_by or math.inf
    if live.paced_until is not None:
        return TurnRequest(live.caller_rates, since, by) if live.caller_rates else None
    if reason.is_slowed or not link.policy.rates:
        return None
    if held := calls.holdings.by_call.get((live.link, live.id)):
        if held[1].is_booked or held[1].phase is not Phase.TURN:
            return None
        # Its max_wait began anew with its retry.
        by = math.inf if held[1].tries else by
    return TurnRequest(link.policy.rates, since, by, name_in_line(live.caller), live.weight)


def _worded(reason: Reason, is_too_late: bool, is_partial: bool) -> Reason:
    if not reason.until:
        return reason._replace(cause=f"{reason.cause} There is no estimate of its wait.")
    if is_too_late:
        cause = f"{reason.cause} Its turn will probably come too late, so that it is refused."
        return reason._replace(cause=cause, until=0.0)
    left = waiting.eta(reason.until, "at least" if is_partial else "about")
    return reason._replace(cause=f"{reason.cause.removesuffix('.')}{left}.")
