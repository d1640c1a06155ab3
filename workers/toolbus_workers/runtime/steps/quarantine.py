"""Run a call's last try apart from other suspects.

The calls beside a deadly one have lost the same workers. One at a time tells them apart.
"""

from toolbus_workers.runtime.job import Job, Next, Verdict
from toolbus_workers.runtime.steps.recall import MAX_LOST_WORKERS


async def quarantine(below: Next, job: Job) -> Verdict:
    if not job.lease or len(job.lease.lost) < MAX_LOST_WORKERS - 1:
        return await below(job)
    async with job.quarantine:
        return await below(job)
