"""Start a lazy server before the claim, so that the call can still move if it has changed."""

from toolbus.concurrency.steps import only_for
from toolbus.model.outcomes import Failure
from toolbus.model.versions import Version, is_in
from toolbus_workers.model.evidence import evidence_of
from toolbus_workers.model.tool import UnavailableError
from toolbus_workers.runtime.job import Job, Next, Pass, Verdict
from toolbus_workers.runtime.judging import judge_exception


@only_for(lambda traits: traits.is_lazy)
async def wake(below: Next, job: Job) -> Verdict:
    if job.tool.awake is None:
        return await below(job)
    try:
        async with job.tool.awake(job.call) as version:
            if version and job.definitions.now() is None and _may_move(job, Version(version)):
                # Only a bridge knows whether its caller may run the new version.
                return Pass.NOT_NEEDED
            return await below(job)
    except UnavailableError as error:
        if isinstance(verdict := judge_exception(job, error), Failure):
            verdict.evidence = evidence_of(error)
        return verdict


def _may_move(job: Job, version: Version) -> bool:
    """False where the call would only wait in vain."""
    is_tied = job.definitions.breaks_pin or job.call.decision == "approved"
    return not is_tied and is_in(version, job.link.ranges)
