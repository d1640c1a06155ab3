"""Run a pinned tool only as its caller was shown it."""

from toolbus_workers.runtime.job import Job, Next, Verdict


async def checksum(below: Next, job: Job) -> Verdict:
    if job.definitions.breaks_pin:
        reason = "is pinned, and its worker does not have the definition that was listed"
        return job.cannot_start(reason, retry_after=5.0)
    return await below(job)
