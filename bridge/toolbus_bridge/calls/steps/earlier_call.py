"""Spare a repeat the checks below, which its first request has passed.

The last two steps find most repeats, at no extra cost. This step looks only where a check
would make the request wait, or has refused it.
"""

import msgspec

from toolbus.concurrency.steps import only_for
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError
from toolbus.model.policy import CONFIRMED_ONCE
from toolbus_bridge.calls.dispatcher import Dispatcher
from toolbus_bridge.calls.idempotency import IdempotencyKeys
from toolbus_bridge.calls.repeats.recognition import Recognition, window_for
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import Reply


@only_for(lambda traits: traits.may_have_record or traits.has_hooks)
async def earlier_call(
    keys: IdempotencyKeys,
    recognition: Recognition,
    dispatcher: Dispatcher,
    below: Next,
    submission: Submission,
) -> Reply:
    # A repeat needs no approval, and one without a key has no time to wait for a turn.
    # Nor may a repeat wait for the part of a budget that its own call holds.
    who = submission.request.client.who
    would_wait = (
        submission.tool.link.policy.risk >= CONFIRMED_ONCE
        or submission.approval_reason
        or (submission.key is None and who.rates)
        or who.budget
    )
    earlier = submission.earlier
    if would_wait and not earlier:
        earlier = await find_earlier(keys, recognition, submission)
    if earlier and (announce := submission.request.announce):
        await announce(earlier)
    if not earlier:
        try:
            return await below(submission)
        except RefusedError as refusal:
            # The tool may have changed since the first request, whose outcome still stands.
            is_unsent = refusal.never_ran and not submission.is_followed
            if not (is_unsent and (earlier := await find_earlier(keys, recognition, submission))):
                raise
    request = submission.request
    submission.params = request.unparsed or msgspec.json.encode(request.params)
    return await dispatcher.join(submission, earlier)


async def find_earlier(
    keys: IdempotencyKeys, recognition: Recognition, submission: Submission, by: float = 0
) -> Call | None:
    """With `by`, it waits until then for a broker that is away."""
    request, call = submission.request, submission.call
    if submission.key:
        return await keys.earlier_call(call, submission.key, request.sent_arguments, by)
    policy = call.links[0].policy
    if window_for(request, policy, call.has_effects or bool(policy.fallback)):
        try:
            return await recognition.find(request, call, by)
        except BrokerError:
            if by:  # Otherwise the steps below find that a new call cannot begin either.
                raise
    return None
