"""Do not run a call without what its tool had hidden, fixed or by default when it was checked."""

import logging

from toolbus.concurrency.steps import only_for
from toolbus_workers.runtime.job import Job, Next, Verdict

log = logging.getLogger(__name__)


@only_for(lambda traits: traits.is_adapted)
async def adaptation(below: Next, job: Job) -> Verdict:
    if lacking := job.definitions.lacking_adaptations:
        log.warning(
            "Refused a call of %s: it was checked with %s, which this worker's file does not say.",
            *(job.link.tool, ", ".join(map(str, lacking))),
        )
        reason = "is not adapted on its worker as it was when the call was checked"
        return job.cannot_start(reason, retry_after=5.0)
    return await below(job)
