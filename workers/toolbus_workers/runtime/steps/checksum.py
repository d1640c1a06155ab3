"""Run a pinned tool only as its caller was shown it. Others may differ, as in a rolling deploy."""

from toolbus.model.errors import Kind
from toolbus_workers.runtime.job import Job, Next, Verdict


async def checksum(below: Next, job: Job) -> Verdict:
    if job.breaks_pin:
        reason = "is pinned, and its worker does not have the definition that was listed"
        return job.last_failure or job.failure(Kind.UNAVAILABLE, reason, retry_after=5.0)
    return await below(job)
