"""Mark the call of a batch, and its answer.

Such a call leaves no dead letter if its caller is going to send it again.
"""

from toolbus.concurrency.steps import only_for
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Answer, Reply


@only_for(lambda traits: traits.in_batch)
async def batch(below: Next, submission: Submission) -> Reply:
    submission.call.in_batch = True
    reply = await below(submission)
    if isinstance(reply, Answer):
        reply.in_batch = True
    return reply
