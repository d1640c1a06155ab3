"""Wait for an idempotent write that runs on after its timeout, so that nothing overtakes it.

If it landed after its retry, its fallback or the caller's next write, it would undo them.
"""

import contextlib
import logging
import time

from toolbus.concurrency.steps import only_for
from toolbus_workers.model.tool import UnusableResultError
from toolbus_workers.runtime.job import Job, Next, Verdict
from toolbus_workers.runtime.judging import judge_answer

log = logging.getLogger(__name__)


@only_for(lambda traits: traits.is_idempotent_write)
async def overrun(below: Next, job: Job) -> Verdict:
    before = len(job.attempts)
    verdict = await below(job)
    if len(job.attempts) == before or not (record := job.attempts[-1]).timed_out:
        return verdict
    job.attempts.running = record
    try:
        late = await job.tool.stopped(job.call.id)
    finally:
        record.seconds = time.time() - record.started
    job.attempts.running = None
    # A write that has worked is not made again. After any other end, the timeout stands.
    if late and not late.is_error:
        with contextlib.suppress(UnusableResultError):
            verdict = judge_answer(job, late)
            record.kind, record.reason, record.evidence = None, "", None
            log.info("%s answered after all, in %.1f s.", record.tool, record.seconds)
    return verdict
