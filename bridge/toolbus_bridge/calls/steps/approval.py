"""Let a call of risk 2 or more go on only with a person's approval or a standing grant."""

from toolbus.concurrency.steps import only_if
from toolbus.model.policy import CONFIRMED_ONCE
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Reply


@only_if(lambda submission: submission.tool.link.policy.risk >= CONFIRMED_ONCE)
async def approval(gate: Gate, below: Next, submission: Submission) -> Reply:
    if question := await gate.clear(submission.request, submission.tool, submission.call):
        return question
    submission.restart_wait()
    return await below(submission)
