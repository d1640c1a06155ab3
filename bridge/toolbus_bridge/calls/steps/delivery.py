"""Note whether the caller got its outcome, since only then is an equal call a new one."""

from dataclasses import dataclass

from toolbus_bridge.calls.follow import AbandonedError
from toolbus_bridge.calls.repeats.waiters import Waiters
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Answer, InputNeeded, Reply, Task
from toolbus_bridge.model.waiter import Waiter, WaiterState


@dataclass
class Delivery:
    waiters: Waiters

    async def __call__(self, below: Next, submission: Submission) -> Reply:
        request, reply = submission.request, None
        while reply is None:
            try:
                reply = await below(submission)
            except AbandonedError:
                # The call that it joined has changed nothing, so it starts afresh.
                submission = Submission(request, submission.tool, submission.key)
            finally:
                if request.waiter:
                    self._settle(request.waiter, reply)
                    request.waiter = None
        return reply

    def _settle(self, waiter: Waiter, reply: Reply | None) -> None:
        match reply:
            case Answer(is_still_running=False):
                self.waiters.answer(waiter, reply.outcome.answer)
            case Task():
                self.waiters.answer(waiter)
            case InputNeeded():
                self.waiters.move(waiter, WaiterState.ASKED)
            case _:
                self.waiters.move(waiter, WaiterState.GONE)
