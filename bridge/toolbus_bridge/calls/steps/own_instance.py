"""Address each link to the worker that keeps the caller's state in a mounted server."""

from toolbus.broker.connection import persist
from toolbus_bridge.calls.affinity import Affinity
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Reply


async def own_instance(affinity: Affinity, below: Next, submission: Submission) -> Reply:
    call, chain = submission.call, submission.chain
    if any(tool.provider.may_keep_state for tool in chain):
        call.links = await persist(lambda: affinity.tie(chain, call), submission.queue_by)
    return await below(submission)
