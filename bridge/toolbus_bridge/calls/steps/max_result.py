"""Cut a result that is over its `max_result`, unless no model is going to read it."""

from toolbus.concurrency.steps import only_for, only_if
from toolbus.model.envelopes import TOOLS_CALL
from toolbus_bridge.calls.fitting.cutter import Cutter
from toolbus_bridge.calls.pickup import Fetch, Pickup
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.hooks.in_force import HooksInForce
from toolbus_bridge.model.replies import Answer, Reply


def _is_for_a_model(submission: Submission) -> bool:
    request = submission.request
    is_for_program = request.wants_whole_result or request.only_lists
    return request.method == TOOLS_CALL and request.is_for_caller and not is_for_program


@only_for(lambda traits: traits.has_max_result or traits.has_fallback)
@only_if(_is_for_a_model)
async def max_result(
    cutter: Cutter, hooks_in_force: HooksInForce, below: Next, submission: Submission
) -> Reply:
    hooks = (submission.hooks or hooks_in_force.current).digest  # They may be reloaded meanwhile.
    reply, request = await below(submission), submission.request
    if not isinstance(reply, Answer) or submission.call.parent:
        return reply
    tool = submission.listed or submission.tool
    return await cutter.fit(
        reply, request.client.who, hooks, tool, can_owe=request.waiter is not None
    )


@only_if(lambda pickup: not (pickup.call.wants_whole_result or pickup.call.parent))
async def max_result_of_task(
    cutter: Cutter, hooks_in_force: HooksInForce, below: Fetch, pickup: Pickup
) -> Answer:
    hooks = hooks_in_force.current.digest
    return await cutter.fit(await below(pickup), pickup.client.who, hooks)
