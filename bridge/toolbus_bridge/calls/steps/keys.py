"""Put a call on record under its idempotency key, or join the call that has the key."""

from dataclasses import dataclass

from toolbus_bridge.calls.follow import Follow
from toolbus_bridge.calls.idempotency import IdempotencyKeys
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Reply


@dataclass
class Keys:
    keys: IdempotencyKeys
    follow: Follow

    async def __call__(self, below: Next, submission: Submission) -> Reply:
        if key := submission.key:
            call, arguments = submission.call, submission.request.arguments
            first = await self.keys.use(call, submission.params, key, arguments)
            if first.id != call.id:
                return await self.follow.join(submission, first)
        return await below(submission)
