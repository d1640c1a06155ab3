"""Do not run a call without a parameter that its caller was shown, such as `dry_run`.

Many tools ignore a parameter that they do not know, which is worse than refusing it.
"""

from toolbus.concurrency.steps import only_for
from toolbus.stores.payloads import Payloads
from toolbus_workers.runtime.job import Job, Next, Verdict
from toolbus_workers.runtime.misfit import Misfit, misfit_of
from toolbus_workers.runtime.rollout import Rollout


@only_for(lambda traits: traits.is_for_another_definition)
async def parameters(payloads: Payloads, rollout: Rollout, below: Next, job: Job) -> Verdict:
    if await misfit_of(job, payloads, rollout) is Misfit.LOST_PARAMETER:
        reason = "was given a parameter that it had when the call was checked, and lacks now"
        return job.cannot_start(reason, retry_after=5.0)
    return await below(job)
