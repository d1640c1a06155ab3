"""Let a call of risk 2 or more go on only with a person's approval or a standing grant."""

from toolbus.model.policy import CONFIRMED_ONCE
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Reply


async def approval(gate: Gate, below: Next, submission: Submission) -> Reply:
    if submission.tool.link.policy.risk >= CONFIRMED_ONCE and (
        question := await gate.clear(submission.request, submission.tool, submission.call)
    ):
        return question
    return await below(submission)
