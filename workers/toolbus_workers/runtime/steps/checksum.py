"""Run a pinned tool only as its caller was shown it."""

from toolbus.concurrency.steps import only_for
from toolbus_workers.runtime.job import Job, Next, Verdict


@only_for(lambda traits: traits.is_pinned)
async def checksum(below: Next, job: Job) -> Verdict:
    if job.definitions.breaks_pin:
        reason = "is pinned, and its worker does not have the definition that was listed"
        return job.cannot_start(reason, retry_after=5.0)
    return await below(job)
