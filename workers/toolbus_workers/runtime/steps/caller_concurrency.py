"""Run no more of one caller's calls at once than `concurrency_per_caller`, across all workers.

Bridges hold the others back, but they can race, and a fallback goes past them.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable

from toolbus.concurrency.background import Background
from toolbus.concurrency.steps import only_for
from toolbus.model.errors import Cause, Kind
from toolbus.stores.limits.running_calls import RunningCalls
from toolbus_workers.runtime.job import Job, Next, Pass, Verdict


@only_for(lambda traits: traits.has_caller_limit)
async def caller_concurrency(
    running_calls: RunningCalls, background: Background, below: Next, job: Job
) -> Verdict:
    call, limit = job.call, job.policy.concurrency_per_caller or 0
    by = call.start_by(time.time() if job.is_repeat else call.hop.entered)
    if not (end := await running_calls.add(job.link.tool, call.caller, limit, by)):
        if call.is_copy:
            return Pass.NOT_NEEDED  # The original may be among those that run.
        reason = f"runs only {limit} of your calls at once, and none of them ended in time"
        failure = job.failure(Kind.UNAVAILABLE, reason, max(1.0, job.policy.max_wait))
        failure.cause = Cause.BUSY
        return failure
    try:
        return await below(job)
    finally:
        background.spawn(_end_when_stopped(job, end))


async def _end_when_stopped(job: Job, end: Callable[[], None]) -> None:
    """A thread or a mounted server may go on with an attempt that was interrupted."""
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(job.call.deadline - time.time()):
                await job.tool.stopped(job.call.id)
    finally:
        end()
