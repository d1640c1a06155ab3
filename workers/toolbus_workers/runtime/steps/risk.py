"""Refuse a call that lacks what its risk asks for: a sandbox, or a check at the right level."""

import logging

from toolbus.model.errors import Kind
from toolbus.model.policy import SANDBOXED
from toolbus_workers.runtime.job import Job, Next, Verdict

log = logging.getLogger(__name__)


async def risk(below: Next, job: Job) -> Verdict:
    checked, own = job.policy.risk, job.definitions.own.policy.risk
    if checked >= SANDBOXED and not job.definitions.own.sandbox:
        return job.failure(Kind.UNAVAILABLE, f"has risk {checked}, and its worker has no sandbox")
    # Even an approved call is refused: its caller's roles may not reach the higher risk.
    if own > checked:
        log.warning(
            "Refused a call of %s: it has risk %d here, but %d in the catalog. If that lasts "
            "beyond a deploy, restart one worker that has the right risk.",
            *(job.link.tool, own, checked),
        )
        reason = f"has risk {own} on its worker, but the call was checked for risk {checked}"
        return job.failure(Kind.UNAVAILABLE, reason, retry_after=5.0)
    if job.definitions.has_turned_destructive:
        reason = "is destructive on its worker, but was not when the call was checked"
        return job.failure(Kind.UNAVAILABLE, reason, retry_after=5.0)
    return await below(job)
