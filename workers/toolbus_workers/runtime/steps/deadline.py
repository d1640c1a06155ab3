"""Stop at the deadline, or when the call is cancelled."""

import time

from toolbus.concurrency.timers import Alarms, Timeout
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Failure
from toolbus_workers.runtime.job import Job, Next, Verdict


async def deadline(alarms: Alarms, below: Next, job: Job) -> Verdict:
    seconds = job.stop_at - time.time()
    if seconds > 0 and not job.cancelled:
        try:
            with Timeout(alarms, seconds) as job.scope:
                return await below(job)
        except TimeoutError:
            pass
    failure = _stopped(job)
    if record := job.attempts.running:
        record.kind, record.reason = failure.kind, failure.reason
    return failure


def _stopped(job: Job) -> Failure:
    if job.cancelled:
        stopped = job.interrupted if job.attempts.running else job.failure
        failure = stopped(Kind.CANCELLED, "was cancelled")
        failure.stopped = failure.kind is not Kind.CANCELLED
        return failure
    if job.attempts.running:
        return job.interrupted(Kind.TIMEOUT, "did not finish in the time that the call had")
    if job.lease and job.lease.lost and not job.attempts.last_failure:
        return job.failure(Kind.TIMEOUT, "lost its worker, and the call ran out of time")
    return job.cannot_start("could not start in the time that the call had")
