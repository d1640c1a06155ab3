"""Refuse a tool or prompt that the caller's roles do not give it."""

from collections.abc import Awaitable

from toolbus.model.envelopes import TOOLS_CALL
from toolbus.model.errors import Cause, Kind
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import Reply


def roles(below: Next, submission: Submission) -> Awaitable[Reply]:
    request, link = submission.request, submission.tool.link
    who = request.client.who
    prompt = "" if request.method == TOOLS_CALL else request.prompt
    if not (who.may_use(link, prompt) or request.only_lists):
        reason, advice = who.why_not(link)
        raise RefusedError(Kind.PERMISSION, reason, advice=advice, cause=Cause.ROLE)
    return below(submission)
