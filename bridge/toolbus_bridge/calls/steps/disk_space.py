"""Keep a call from filling the broker's disk, or the part of it that others need."""

from toolbus.concurrency.steps import only_if
from toolbus_bridge.calls.admission import Admission
from toolbus_bridge.calls.dispatcher import Dispatcher
from toolbus_bridge.calls.idempotency import IdempotencyKeys
from toolbus_bridge.calls.repeats.recognition import Recognition
from toolbus_bridge.calls.steps.earlier_call import find_earlier
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Reply, Task


# An operator's replay is let in, since it is a way to make room.
@only_if(lambda submission: not submission.request.client.is_stand_in)
async def disk_space(
    admission: Admission,
    keys: IdempotencyKeys,
    recognition: Recognition,
    dispatcher: Dispatcher,
    below: Next,
    submission: Submission,
) -> Reply:
    if not (admission.enter_if_ample(submission) or admission.try_to_enter(submission)):
        # A repeat adds nothing, and must not be told that it did not run. A full cluster elects
        # new leaders, so finding out may take some patience.
        if earlier := await find_earlier(keys, recognition, submission, submission.queue_by):
            return await dispatcher.join(submission, earlier)
        await admission.wait_to_enter(submission)
    call_id = submission.call.id
    try:
        reply = await below(submission)
        if isinstance(reply, Task) and reply.call.id == call_id:
            admission.count_task(reply.call)
        return reply
    finally:
        if dispatcher.followers.of(call_id):
            admission.stay(call_id)
        else:
            admission.leave(call_id)
