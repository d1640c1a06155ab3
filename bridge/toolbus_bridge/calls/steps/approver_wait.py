"""Have a call that needs an approver wait for one, if its client takes a task or can wait.

It waits up here, so that it holds no turn, budget or place meanwhile. Once it is approved it goes
down the path again, and every check but its caller's rate is made afresh.
"""

import asyncio
import contextlib
import time

from msgspec.structs import replace

from toolbus.concurrency.steps import only_for, only_if
from toolbus.model.errors import BrokerError
from toolbus_bridge.access.approval_waits import Waiting
from toolbus_bridge.access.approving import NeedsApproverError
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.calls.approval_waiting import is_approved_in_time
from toolbus_bridge.calls.held_tasks import HeldTasks
from toolbus_bridge.calls.submission import Next, StartAfreshError, Submission
from toolbus_bridge.model.replies import Reply


@only_for(lambda traits: traits.may_need_approval)
@only_if(lambda submission: submission.request.is_for_caller)
async def approver_wait(
    gate: Gate, held: HeldTasks, stopping: asyncio.Event, below: Next, submission: Submission
) -> Reply:
    request = submission.request
    takes_task = request.approval_wait != 0 and request.channel.takes_tasks
    if request.parent:
        # Its tool would take a stop for a refusal. Should we go, its worker asks another bridge.
        stopping = asyncio.Event()
    try:
        return await below(submission)
    except NeedsApproverError as error:
        needed = error
    if takes_task:
        with contextlib.suppress(BrokerError):
            if task := await held.hold(submission, needed.approval):
                return task
    elif await is_approved_in_time(gate, stopping, submission, needed.approval):
        request.client = replace(request.client, who=gate.rules.renewed(request.client.who))
        request.approval, request.waited = needed.approval.id, time.time() - request.came
        raise StartAfreshError
    with contextlib.suppress(BrokerError):
        needed.has_task = (await gate.waits.read(needed.approval.id)).waiting is Waiting.TASK
    raise needed
