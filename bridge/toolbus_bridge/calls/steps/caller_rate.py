"""Wait for the caller's own turn, so that it cannot use up a quota that others share."""

import asyncio
import time
from typing import NamedTuple

from toolbus.concurrency.steps import only_for, only_if
from toolbus.model.envelopes import READ_BY_CALLER, Call
from toolbus.model.errors import Kind
from toolbus.model.policy import Rate
from toolbus.model.sealed_json import JsonBytes
from toolbus.stores.limits.limiter import Limiter
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import Reply


class Pacing(NamedTuple):
    """A call that waits for its caller's own turn, where operators can see and cancel it."""

    call: Call
    params: JsonBytes
    rates: tuple[Rate, ...]
    scope: asyncio.Timeout

    def cancel(self) -> None:
        if not self.scope.expired():
            self.scope.reschedule(0)


@only_for(lambda traits: traits.has_caller_limit)
@only_if(
    lambda submission: (
        submission.request.client.who.rates
        and submission.call.method in READ_BY_CALLER
        and not submission.request.has_had_turn
    )
)
async def caller_rate(
    limiter: Limiter, pacing: dict[str, Pacing], below: Next, submission: Submission
) -> Reply:
    call, rates = submission.call, submission.request.client.who.rates
    since = call.hop.entered
    try:
        async with asyncio.timeout(None) as scope:
            pacing[call.id] = Pacing(call, submission.params, rates, scope)
            turn = await limiter.take_turn(rates, since, call.start_by(since))
    except TimeoutError:
        raise RefusedError(Kind.CANCELLED, "was cancelled") from None
    finally:
        del pacing[call.id]
    if not turn.booked:
        reason = "was called faster than your own rate limit allows"
        raise RefusedError(Kind.RATE_LIMIT, reason, max(0.0, turn.at - time.time()))
    submission.request.has_had_turn = True
    submission.restart_wait()
    return await below(submission)
