"""Turn a refusal by any step below into an answer, and tell the observers."""

from toolbus.model.errors import BrokerError, Cause, FullError, Kind
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.events import Events, Refused
from toolbus_bridge.model.refusal import BROKER_AWAY, RefusedError
from toolbus_bridge.model.replies import Answer, Reply


async def refusals(events: Events, below: Next, submission: Submission) -> Reply:
    try:
        return await below(submission)
    except RefusedError as error:
        refusal = error
    except BrokerError as error:
        if submission.is_followed:
            raise
        # Under a key, an earlier request may have run.
        away = RefusedError(Kind.UNAVAILABLE, BROKER_AWAY, 5.0, submission.key is None)
        away.cause = Cause.BROKER
        refusal = RefusedError.disk_full() if isinstance(error, FullError) else away
    outcome = refusal.outcome(submission.call)
    if submission.is_followed and outcome.never_ran:
        # A step has refused what came back, so the tool may have run.
        outcome.never_ran, outcome.failure.safe = False, not submission.call.has_effects
    events.tell(Refused(submission.request, submission.call, outcome, submission.is_followed))
    return Answer(submission.call, outcome)
