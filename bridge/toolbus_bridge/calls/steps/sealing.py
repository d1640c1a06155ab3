"""Keep the arguments of a tool with sensitive fields only encrypted, wherever its call waits."""

import contextlib
from collections.abc import Awaitable

import msgspec

from toolbus.concurrency.steps import only_for, only_if
from toolbus.model.bounds import too_deep
from toolbus.model.sealed_json import SealedJson
from toolbus.telemetry.masking import Secrets, current_secrets
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Reply


# A check's arguments are those of its case, which is used again.
@only_for(lambda traits: traits.is_sensitive or traits.is_inner or traits.has_fallback)
@only_if(lambda submission: submission.call.is_sensitive and not submission.request.is_check)
def sealing(below: Next, submission: Submission) -> Awaitable[Reply]:
    """It comes twice, since the marks of a fallback are known only once the call has its chain."""
    request, call = submission.request, submission.call
    if not request.unparsed and not any(map(too_deep, (params := request.params).values())):
        # The `arguments` step turns away what is too deep or cannot be encoded, before any wait.
        with contextlib.suppress(UnicodeError):
            request.keep_only(SealedJson(msgspec.json.encode(params)))
    if request.unparsed:
        submission.params = request.unparsed
        current_secrets.set(Secrets(request.unparsed, lambda: call.sensitive))
    return below(submission)
