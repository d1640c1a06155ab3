"""Keep a request open until an approver decides, for as long as its client is sure to wait."""

import asyncio
import contextlib
import itertools
import math
import time

from msgspec.structs import replace

from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError
from toolbus_bridge.access.approval_waits import LEASE, RENEW_EVERY, Wait, WaitState
from toolbus_bridge.access.approvals import Approval, Status
from toolbus_bridge.access.approving import refusal_for, waits_for
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.calls.submission import Submission
from toolbus_bridge.calls.tracking.timing import answer_margin
from toolbus_bridge.model.request import NO_DEADLINE

WITH_PROGRESS = 25.0
"""For a client that only asks for progress. Those that time out mostly do so after 30 or 60 s."""
_READ_PER_SECOND = 100_000
"""In bytes. Each look reads the request with its arguments, so a large one is read less often."""


def _seconds(submission: Submission) -> tuple[float, bool]:
    """For how long the request may wait, and whether its client has said so itself."""
    request, call = submission.request, submission.call
    stated = request.patience
    if (seconds := request.seconds) < NO_DEADLINE:
        # An approval that comes at the last moment must leave the call its time to run.
        to_run = min(seconds / 2, call.link.policy.timeout + answer_margin(seconds))
        stated = min(stated, seconds - to_run)
    if (asked := request.approval_wait) is not None:
        return min(asked, stated), True
    if stated < math.inf:
        return stated, True
    learned = (call.wanted_by - request.came) / 2 if call.wanted_by else math.inf
    return min(WITH_PROGRESS, learned) if request.channel.wants_progress else 0.0, False


async def is_approved_in_time(
    gate: Gate, stopping: asyncio.Event, submission: Submission, approval: Approval
) -> bool:
    """False if the client must be told of the open request. Raises RefusedError if that ends.

    True also if another call has spent the approval, since this one may be able to join it.
    """
    seconds, is_stated = _seconds(submission)
    if (until := submission.request.came + seconds) <= time.time():
        return False
    try:
        wait = await _take_place(gate, approval.id, submission.call, is_stated)
    except BrokerError:
        return False
    if not wait:
        return False
    request, has_stayed, is_unwanted = submission.request, False, False
    try:
        await request.channel.begin_wait()
        if is_approved := await _watch(gate, stopping, submission, approval, until):
            await request.channel.end_wait()
        has_stayed = not request.client.is_disconnected()
        return is_approved and has_stayed
    except asyncio.CancelledError:
        # A client may send its call again, but nobody would use an approval for this step.
        is_unwanted = bool(request.parent) and not request.client.is_disconnected()
        raise
    finally:
        with contextlib.suppress(BrokerError):  # Its lease runs out by itself.
            state = WaitState.TOLD if has_stayed else WaitState.KEPT_OPEN
            if await _renew(gate, approval.id, wait.holder, 0.0, state) and is_unwanted:
                await gate.approvals.withdraw(approval, approval.caller)


async def _take_place(gate: Gate, approval_id: str, call: Call, is_stated: bool) -> Wait | None:
    """Only the latest of equal requests waits, since a client may time out without a word.

    If the one before it did not stay to be told, this one would probably time out as well. So
    it is told at once, unless it has said for how long it waits.
    """
    while not (last := await gate.waits.read(approval_id)).task:
        may_wait = is_stated or last.state in (WaitState.NEW, WaitState.TOLD)
        until = time.time() + LEASE if may_wait else 0.0
        mine = replace(last, holder=call.id, until=until, state=WaitState.KEPT_OPEN)
        mine.parent, mine.ancestors = call.parent, call.lineage.ancestors
        if written := await gate.waits.write(mine):
            return written if may_wait else None
    return None


async def _renew(
    gate: Gate, approval_id: str, holder: str, until: float, state: WaitState = WaitState.KEPT_OPEN
) -> bool:
    """False if another request or a task has taken this one's place."""
    wait = await gate.waits.read(approval_id)
    is_ours = wait.holder == holder and not wait.task
    return is_ours and bool(await gate.waits.write(replace(wait, until=until, state=state)))


async def _watch(
    gate: Gate, stopping: asyncio.Event, submission: Submission, approval: Approval, until: float
) -> bool:
    """The decision may reach any bridge, so it is awaited in the broker."""
    request, holder, renew_at = submission.request, submission.call.id, 0.0
    slowest = 1.0 + len(approval.arguments.json) / _READ_PER_SECOND
    for look in itertools.count(1):
        if is_due := time.time() >= renew_at:
            renew_at = time.time() + RENEW_EVERY
            await request.channel.tell_of_wait(waits_for(approval))
        await asyncio.sleep(min(until - time.time(), look / 10, slowest))
        if request.client.is_disconnected():
            break
        with contextlib.suppress(BrokerError):
            now = await gate.approvals.recall(approval.id, approval.key)
            if now and now.status is Status.SPENT:
                return True
            if not now or now.status not in (Status.PENDING, Status.APPROVED):
                raise refusal_for(now)
            is_approved = now.status is Status.APPROVED
            if is_due or is_approved:
                is_ours = await _renew(gate, approval.id, holder, time.time() + LEASE)
                if is_approved or not is_ours:
                    return is_ours
        if time.time() >= until or stopping.is_set():
            break
    return False
