"""Store the audit record of an approved call before the call can run.

This is a step and no observer, because the call is refused if the record cannot be stored. It comes
before a repeat can find the call, since from then on any bridge may publish it.
"""

from collections.abc import Awaitable, Callable

from toolbus.concurrency.steps import only_for, only_if
from toolbus.model.envelopes import Call
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Reply
from toolbus_bridge.model.request import Request


@only_for(lambda traits: traits.may_need_approval or traits.has_fallback)
@only_if(lambda submission: submission.call.decision)
async def audit_first(
    audit: Callable[[Request, Call], Awaitable[None]], below: Next, submission: Submission
) -> Reply:
    await audit(submission.request, submission.call)
    return await below(submission)
