"""End a call whose caller has gone, where it would otherwise go on to a retry or a fallback.

Nothing has changed then, so a repeat starts afresh, and no slot is held in case one comes.
"""

from toolbus.model.errors import FALL_BACK, RETRIED, Kind
from toolbus.model.outcomes import Failure
from toolbus_workers.runtime.job import Job, Next, Verdict


async def absence(below: Next, job: Job) -> Verdict:
    verdict = await below(job)
    if not job.is_awaited and isinstance(verdict, Failure) and verdict.safe:
        would_go_on = verdict.kind in (FALL_BACK if job.call.later_links else RETRIED)
        if would_go_on or verdict.kind is Kind.CANCELLED:
            return Failure(job.link.tool, Kind.CANCELLED, "was cancelled", caller_left=True)
    return verdict
