"""Address each link to the worker that keeps the caller's state in a mounted server."""

from dataclasses import dataclass

from toolbus.broker.connection import persist
from toolbus_bridge.calls.affinity import Affinity
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Reply


@dataclass
class OwnInstance:
    affinity: Affinity

    async def __call__(self, below: Next, submission: Submission) -> Reply:
        call, chain = submission.call, submission.chain
        if any(tool.provider.may_keep_state for tool in chain):
            call.links = await persist(lambda: self.affinity.tie(chain, call), submission.queue_by)
        return await below(submission)
