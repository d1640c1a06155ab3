"""Stop at the deadline, or when the call is cancelled."""

import time

from toolbus.concurrency.timers import Timeout
from toolbus.model.envelopes import Failure
from toolbus.model.errors import Kind
from toolbus_workers.runtime.job import Job, Next, Verdict


async def deadline(below: Next, job: Job) -> Verdict:
    seconds = job.stop_at - time.time()
    if seconds > 0 and not job.cancelled:
        try:
            with Timeout(job.bus.alarms, seconds) as job.scope:
                return await below(job)
        except TimeoutError:
            pass
    failure = _stopped(job)
    if job.running:
        job.running.kind, job.running.reason = failure.kind, failure.reason
    return failure


def _stopped(job: Job) -> Failure:
    if job.cancelled:
        stopped = job.interrupted if job.running else job.failure
        return stopped(Kind.CANCELLED, "was cancelled")
    if job.running:
        return job.interrupted(Kind.TIMEOUT, "did not finish in the time that the call had")
    if job.last_failure:
        return job.last_failure
    if job.lease and job.lease.lost:
        return job.failure(Kind.TIMEOUT, "lost its worker, and the call ran out of time")
    return job.failure(Kind.UNAVAILABLE, "could not start in the time that the call had")
