"""Note whether the caller got its outcome, since only then is an equal call a new one."""

from toolbus_bridge.calls.repeats.waiters import Waiters
from toolbus_bridge.calls.submission import Next, StartAfreshError, Submission
from toolbus_bridge.model.replies import Answer, InputNeeded, Reply, Task
from toolbus_bridge.model.waiter import Waiter, WaiterState


async def delivery(waiters: Waiters, below: Next, submission: Submission) -> Reply:
    request, reply = submission.request, None
    while reply is None:
        try:
            reply = await below(submission)
        except StartAfreshError:
            request.undo_change()
            submission = Submission(request, submission.tool, submission.key)
        finally:
            if request.waiter:
                _settle(waiters, request.waiter, reply)
                request.waiter = None
    return reply


def _settle(waiters: Waiters, waiter: Waiter, reply: Reply | None) -> None:
    match reply:
        case Answer(is_still_running=False, is_owed=False):
            waiters.answer(waiter, reply)
        case Task():
            waiters.answer(waiter)
        case InputNeeded():
            waiters.move(waiter, WaiterState.ASKED)
        case _:
            waiters.move(waiter, WaiterState.GONE)
