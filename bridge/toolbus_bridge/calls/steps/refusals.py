"""Turn a refusal by any step below into an answer, and tell the observers."""

from toolbus.model.errors import BrokerError, FullError, Kind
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
        refusal = RefusedError.disk_full() if isinstance(error, FullError) else away
    outcome = refusal.outcome(submission.call)
    events.tell(Refused(submission.request, submission.call, outcome, refusal.call_goes_on))
    return Answer(submission.call, outcome)
