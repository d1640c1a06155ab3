"""Answer a read from the cache or from an equal call under way, or else keep its result."""

import asyncio
import time

from toolbus.concurrency.steps import only_for, only_if
from toolbus.model.errors import BrokerError, Kind
from toolbus.stores.cache import CacheEntry
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.calls.cache.hits import Hits
from toolbus_bridge.calls.cache.runs import Run, Runs, WaitOverError
from toolbus_bridge.calls.dispatcher import Dispatcher
from toolbus_bridge.calls.idempotency import IdempotencyKeys
from toolbus_bridge.calls.repeats.recognition import Recognition
from toolbus_bridge.calls.steps.earlier_call import find_earlier
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import Answer, Reply

_TOO_LATE = 1.0
"""With less time than this, a call that has waited does not begin a run of its own."""


def _may_use_cache(submission: Submission) -> bool:
    """A check or a replay is there to run the tool, and what a person approves is a run too."""
    request = submission.request
    is_for_approval = submission.approval_reason or request.approval
    is_further_round = request.given.get("requestState") or request.given.get("inputResponses")
    is_special = is_for_approval or is_further_round or submission.tool.is_connect
    return request.is_for_caller and not is_special


@only_for(lambda traits: traits.is_cached)
@only_if(_may_use_cache)
async def cache(
    runs: Runs,
    hits: Hits,
    gate: Gate,
    catalog: LocalCatalog,
    keys: IdempotencyKeys,
    recognition: Recognition,
    dispatcher: Dispatcher,
    below: Next,
    submission: Submission,
) -> Reply:
    call, request = submission.call, submission.request
    if catalog.is_paused(call.link):
        return await below(submission)
    # A repeat is owed the outcome of its own call, whatever the cache has now.
    if earlier := await find_earlier(keys, recognition, submission, submission.queue_by):
        return await dispatcher.join(submission, earlier)
    patient_until = min(call.deadline, request.came + request.patience)
    # Only a call of its own can become a task, so a client that takes them gets one in the end.
    until = submission.queue_by if request.channel.takes_tasks else patient_until
    try:
        found = await _look(runs, gate, submission, min(until, patient_until))
    except WaitOverError:
        if not request.channel.takes_tasks or time.time() + _TOO_LATE > call.deadline:
            return _out_of_time(submission, may_come_back=patient_until < call.deadline)
        found = None
    if isinstance(found, CacheEntry) and (hit := await hits.answer(submission, found)):
        return hit
    submission.restart_wait()
    reply = None
    try:
        return (reply := await below(submission))
    finally:
        if isinstance(found, Run):
            found.end_request(reply)


async def _look(
    runs: Runs, gate: Gate, submission: Submission, until: float
) -> CacheEntry | Run | None:
    """None if the call is to run without the cache, as when its risk asks for a person."""
    call, who = submission.call, submission.request.client.who
    try:
        async with asyncio.timeout(call.deadline - time.time()):
            if await gate.lets_stand_in(who, submission.tool, call):
                return await runs.find_or_begin(submission, until)
    except BrokerError:
        return None
    except TimeoutError:
        raise WaitOverError from None
    return None


def _out_of_time(submission: Submission, may_come_back: bool) -> Answer:
    call = submission.call
    if not may_come_back:
        raise RefusedError(Kind.TIMEOUT, "ran out of time while it waited for an equal call")
    reason = f"is still under way after {time.time() - call.accepted:.0f} s"
    return Answer(call, RefusedError(Kind.STILL_RUNNING, reason, never_ran=False).outcome(call))
