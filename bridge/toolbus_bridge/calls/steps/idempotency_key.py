"""Put a call on record under its idempotency key, or join the call that has the key."""

from toolbus.concurrency.steps import only_for
from toolbus_bridge.calls.dispatcher import Dispatcher
from toolbus_bridge.calls.idempotency import IdempotencyKeys
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Reply


@only_for(lambda traits: traits.has_key)
async def idempotency_key(
    keys: IdempotencyKeys, dispatcher: Dispatcher, below: Next, submission: Submission
) -> Reply:
    assert submission.key
    call, request = submission.call, submission.request
    # Once the key points to the call, any request that joins it may send it.
    if announce := request.announce:
        await announce(call)
    first = await keys.use(call, submission.params, submission.key, request)
    if first.id != call.id:
        if announce:
            await announce(first)
        return await dispatcher.join(submission, first)
    return await below(submission)
