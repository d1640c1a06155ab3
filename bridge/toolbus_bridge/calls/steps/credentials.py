"""Refuse the call of a caller who lacks a secret or a sign-in that the tool needs."""

import time

from toolbus.broker.connection import persist
from toolbus.concurrency.steps import only_for
from toolbus.model.credentials import Lack
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Outcome
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.credentials.holdings import Holdings
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import Answer, Reply

_NOTHING = {
    "resources/list": b'{"resources":[]}',
    "completion/complete": b'{"completion":{"values":[]}}',
}
"""A host asks these by itself, so they are no occasion to turn to its user."""


@only_for(lambda traits: traits.needs_credentials)
async def credentials(holdings: Holdings, below: Next, submission: Submission) -> Reply:
    request, call, needs = submission.request, submission.call, submission.tool.definition.needs
    missing = await persist(lambda: holdings.missing(needs, call.caller), submission.queue_by)
    if not missing:
        return await below(submission)
    if nothing := _NOTHING.get(request.method):
        return Answer(call, Outcome(0, call.tool, call.link.version, time.time()), nothing)
    lack = Lack(missing)
    if problem := holdings.problem(call.caller):
        raise RefusedError(Kind.PERMISSION, lack.reason, advice=problem)
    if request.client.is_stand_in:
        reason = f"needs the credential {missing.name} of its caller, who has none"
        raise RefusedError(Kind.PERMISSION, reason, advice=f"have {call.caller} add it")
    raise RefusedError(Kind.PERMISSION, lack.reason, lack=lack)
