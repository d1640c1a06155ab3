"""Address each link to the worker that keeps the caller's state in a mounted server."""

import operator

from toolbus.broker.connection import persist
from toolbus.concurrency.steps import only_for, only_if
from toolbus_bridge.calls.affinity import Affinity
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Reply

_may_keep_state = operator.attrgetter("provider.may_keep_state")


@only_for(lambda traits: traits.may_keep_state or traits.has_fallback)
@only_if(lambda submission: any(map(_may_keep_state, submission.chain)))
async def own_instance(affinity: Affinity, below: Next, submission: Submission) -> Reply:
    call, chain = submission.call, submission.chain
    call.links = await persist(lambda: affinity.tie(chain, call), submission.queue_by)
    return await below(submission)
