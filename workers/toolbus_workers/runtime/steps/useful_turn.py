"""Spend no turn under a rate on a call that `in_time` would refuse when the turn comes."""

import time

from toolbus.concurrency.steps import only_if
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Failure
from toolbus_workers.runtime.job import Job, Next, Verdict
from toolbus_workers.runtime.shedding import Shedders


@only_if(lambda job: job.policy.rates)
async def useful_turn(shedders: Shedders, below: Next, job: Job) -> Verdict:
    shedder, now, call = shedders[job.link.queue], time.time(), job.call
    latest = shedder.latest_start(job, now)
    if now > latest:
        return shedder.refuse(job, now)
    # A turn is used a moment after its time.
    job.waiting.turn_by = latest - 0.05
    verdict = await below(job)
    if isinstance(verdict, Failure) and verdict.kind is Kind.RATE_LIMIT and not job.attempts:
        verdict.shed = latest < call.start_by(call.hop.entered)
    return verdict
