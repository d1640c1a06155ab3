"""Run a call's last try apart from other suspects.

The calls beside a deadly one have lost the same workers. One at a time tells them apart.
"""

import asyncio

from toolbus_workers.runtime.job import Job, Next, Verdict
from toolbus_workers.runtime.steps.recall import MAX_LOST_WORKERS


async def quarantine(suspects: asyncio.Lock, below: Next, job: Job) -> Verdict:
    if not job.lease or len(job.lease.lost) < MAX_LOST_WORKERS - 1:
        return await below(job)
    async with suspects:
        return await below(job)
