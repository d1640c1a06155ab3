"""Refuse arguments that are too large or do not fit the tool's schema, and encode the others."""

from collections.abc import Awaitable

import msgspec

from toolbus.model.bounds import MAX_DEPTH, MAX_MESSAGE, MAX_PAYLOAD, too_deep
from toolbus.model.envelopes import TOOLS_CALL
from toolbus.model.errors import Kind
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import Reply

_TOO_DEEP = f"they nest more than {MAX_DEPTH} levels deep"


def arguments(below: Next, submission: Submission) -> Awaitable[Reply]:
    check_arguments(submission)
    return below(submission)


def check_arguments(submission: Submission) -> None:
    request, params = submission.request, submission.request.params
    try:
        json = submission.params = request.unparsed or msgspec.json.encode(params)
    except RecursionError:  # The parser, higher up the stack, only just took them.
        raise _invalid(_TOO_DEEP) from None
    if len(json) > MAX_MESSAGE:
        raise _invalid(f"they are over the limit of {MAX_PAYLOAD >> 20} MiB")
    if len(json) > 2 * MAX_DEPTH and any(map(too_deep, params.values())):
        raise _invalid(_TOO_DEEP)
    if request.method == TOOLS_CALL:
        tool = submission.judge
        # A withheld tool has none, and refuses the call here.
        schema = (tool or submission.tool).arguments
        if not tool and submission.tool.is_adapted:
            # Its server would not hold the call to what an operator has changed in its schema.
            advice = "call its server's connect tool, which names the tools that you have"
            raise RefusedError(Kind.PERMISSION, "has not been listed for you", advice=advice)
        if tool and not submission.fits_schema and (problems := schema.problems(request.arguments)):
            raise _invalid(problems)


def _invalid(problems: str) -> RefusedError:
    return RefusedError(Kind.VALIDATION, f"got invalid arguments ({problems})")
