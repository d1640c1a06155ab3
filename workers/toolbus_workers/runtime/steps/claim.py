"""Win the link in the ledger before the tool starts, or confirm that it is still ours."""

from toolbus.model.errors import FullError
from toolbus_workers.runtime.job import Job, Next, Verdict


async def claim(below: Next, job: Job) -> Verdict:
    try:
        while job.lease and not job.lease.is_fresh:
            if ending := await job.lease.hold():
                return ending
    except FullError:
        return job.cannot_start("found the broker's disk full", 5)
    return await below(job)
