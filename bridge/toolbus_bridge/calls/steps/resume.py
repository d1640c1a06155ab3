"""Take a request that answers a tool's question back to the call that asked it."""

import contextlib

from toolbus.concurrency.steps import only_for
from toolbus.model.errors import BrokerError
from toolbus_bridge.access import approving
from toolbus_bridge.calls.dispatcher import Dispatcher
from toolbus_bridge.calls.questions import Questions
from toolbus_bridge.calls.repeats.recognition import Recognition
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.credentials import sign_in_waits
from toolbus_bridge.model.replies import Reply
from toolbus_bridge.model.request import Request


def answers_a_tool(request: Request) -> bool:
    """As against a question of the bridge's own, or none."""
    state = request.given.get("requestState")
    return state is not None and not state.startswith((approving.PREFIX, sign_in_waits.PREFIX))


@only_for(lambda traits: traits.is_answer)
async def resume(
    questions: Questions,
    recognition: Recognition,
    dispatcher: Dispatcher,
    below: Next,
    submission: Submission,
) -> Reply:
    if not answers_a_tool(submission.request):
        return await below(submission)
    state = submission.request.given["requestState"]
    round_ = await questions.next_round(submission.request, state)
    if round_.call.repeat_window:
        with contextlib.suppress(BrokerError):  # The answer matters more.
            await recognition.resume(submission.request, round_.call)
    return await dispatcher.resume(submission, round_)
