"""Run a call that may be crashing workers in a process of its own.

The calls beside a deadly one have lost the same workers, and so can any call by chance. Apart, and
one at a time, the innocent finish, and the deadly one costs no further worker.
"""

import asyncio
import contextlib
import time

from toolbus.stores.limits.suspects import Suspects
from toolbus_workers.runtime.containment.isolation import Isolation
from toolbus_workers.runtime.job import Job, Next, Verdict
from toolbus_workers.runtime.steps.recall import MAX_LOST_WORKERS

_USUALLY_CLEARED_IN = 1.0


async def quarantine(suspects: Suspects, isolation: Isolation, below: Next, job: Job) -> Verdict:
    if not (job.is_repeat or job.call.hop.link or job.link.tool in suspects.by_tool):
        return await below(job)
    before, isolation = len(job.attempts), isolation.at_depth(job.call.lineage.depth)
    async with contextlib.AsyncExitStack() as stack:
        can_isolate = isolation.can_take(job)
        if _is_dangerous(job) or (can_isolate and await _is_like_a_suspect(suspects, job)):
            await stack.enter_async_context(isolation.turn)
            # The call before ours may have cleared the suspicion.
            if not (_is_dangerous(job) or suspects.like(job.call)):
                await stack.aclose()
            elif can_isolate:
                await stack.enter_async_context(isolation.of(job))
        verdict = await below(job)
        if len(job.attempts) > before:
            if job.attempts[-1].crashed:
                await suspects.add(job.call, has_crashed=True)
            elif not job.attempts[-1].timed_out:
                suspects.clear(job.call)
        return verdict


def _is_dangerous(job: Job) -> bool:
    """What has crashed one tool may well crash its fallback."""
    has_lost_enough = job.lease and len(job.lease.lost) >= MAX_LOST_WORKERS - 1
    return has_lost_enough or any(each.crashed for each in job.call.hop.attempts)


async def _is_like_a_suspect(suspects: Suspects, job: Job) -> bool:
    """An agent that hears nothing sends its call again, long before the first is found out."""
    while (suspect := suspects.like(job.call)) and not suspect.has_crashed:
        if job.is_repeat:
            return False  # It has lost the same worker, and must not wait for its twins.
        if suspect.call == job.call.id and not job.policy.may_run_again:
            return False  # It is a second copy of a write, which starts only once anyway.
        if not 0 < time.time() - suspect.since < _USUALLY_CLEARED_IN:
            break
        await asyncio.sleep(0.05)
    return suspect is not None
