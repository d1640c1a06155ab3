"""Let a call of risk 2 or more go on only with a person's approval or a standing grant.

A hook can ask for the approval, whatever the risk, and then no grant will do.
"""

from toolbus.concurrency.steps import only_for, only_if
from toolbus.model.policy import CONFIRMED_ONCE
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Reply


@only_for(lambda traits: traits.may_need_approval)
@only_if(
    lambda submission: (
        submission.tool.link.policy.risk >= CONFIRMED_ONCE
        or submission.approval_reason
        # One that was waited for is spent even if the hook no longer asks, or it could serve twice.
        or (submission.hooks and submission.request.approval)
    )
)
async def approval(gate: Gate, below: Next, submission: Submission) -> Reply:
    request, reason = submission.request, submission.approval_reason
    if question := await gate.clear(request, submission.tool, submission.call, reason):
        return question
    if request.sent and submission.hooks:  # It now has the arguments that its approver saw.
        submission.take_changed_arguments()
        submission.hooks.take(request.arguments)
    submission.restart_wait()
    return await below(submission)
