"""Win the link in the ledger before the tool starts, or confirm that it is still ours."""

import asyncio
import time

from toolbus.concurrency.steps import only_for, only_if
from toolbus.model.errors import FullError
from toolbus.stores.controls import Controls
from toolbus_workers.runtime.job import Job, Next, Pass, Verdict


@only_for(lambda traits: traits.has_lease)
@only_if(lambda job: job.waiting.turn_at)
async def early_claim(controls: Controls, below: Next, job: Job) -> Verdict:
    """A claim that was begun only when the turn had come could take longer than the turn lasts."""

    async def at_its_turn(job: Job) -> Verdict:
        await asyncio.sleep(seconds := max(0.0, job.waiting.turn_at - time.time()))
        job.waiting.seconds_for_turn += seconds
        return await below(job) if controls.may_start(job.link.tool) else Pass.OVERRULED

    return await claim(at_its_turn, job)


@only_for(lambda traits: traits.has_lease)
async def claim(below: Next, job: Job) -> Verdict:
    try:
        while job.lease and not job.lease.is_fresh:
            if ending := await job.lease.hold():
                return ending
    except FullError:
        return job.cannot_start("found the broker's disk full", 5)
    return await below(job)
