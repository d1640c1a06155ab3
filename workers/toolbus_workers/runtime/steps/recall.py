"""Find out what became of a call that was delivered before."""

import time

from toolbus.concurrency.steps import only_for
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Outcome
from toolbus.stores.limits.suspects import Suspects
from toolbus.stores.queues.queue import ACK_WAIT
from toolbus_workers.runtime.job import Job, Next, Verdict

MAX_LOST_WORKERS = 3
"""The last try is in a process of its own, so the third is lost only by chance or along with it."""
_CLOCKS_MAY_DIFFER = 1.0


@only_for(lambda traits: traits.is_repeat)
async def recall(suspects: Suspects, below: Next, job: Job) -> Verdict:
    assert job.lease
    is_handed_back = job.policy.resumable and await job.lease.was_handed_back()
    if is_suspect := not is_handed_back and _may_have_lost_a_worker(job):
        await suspects.add(job.call)
    if ending := await job.lease.await_owner():
        if isinstance(ending, Outcome) and ending.answer:
            suspects.clear(job.call)
        return ending
    if job.policy.idempotent and not job.call.generation and is_suspect:
        job.lease.note_unrecorded_owner()
    lost = len(job.lease.lost)
    if lost >= MAX_LOST_WORKERS:
        job.lease.lost[-1].crashed = True
        await suspects.add(job.call, has_crashed=True)
        return job.failure(Kind.FAILED, f"lost {lost} workers in a row while they ran this call")
    return await below(job)


def _may_have_lost_a_worker(job: Job) -> bool:
    """A lost worker's call comes back only after the ack wait.

    The broker also counts a delivery to a pull that was just withdrawn, but repeats it at once.
    """
    return time.time() - job.call.hop.entered > ACK_WAIT - _CLOCKS_MAY_DIFFER
