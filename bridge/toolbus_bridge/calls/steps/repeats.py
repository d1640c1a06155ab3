"""Put a write without a key on record, or join an equal one whose caller has gone."""

from toolbus.concurrency.steps import only_for, only_if
from toolbus_bridge.calls.delivered import DeliveredResults
from toolbus_bridge.calls.dispatcher import Dispatcher
from toolbus_bridge.calls.repeats.recognition import Recognition
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Reply


@only_for(lambda traits: traits.may_have_record)
@only_if(lambda submission: submission.call.repeat_window)
async def repeats(
    recognition: Recognition,
    delivered: DeliveredResults,
    dispatcher: Dispatcher,
    below: Next,
    submission: Submission,
) -> Reply:
    call = submission.call
    await delivered.await_room(call)
    first = await recognition.begin(submission.request, call, submission.queue_by)
    if first is not call:
        return await dispatcher.join(submission, first)
    return await below(submission)
