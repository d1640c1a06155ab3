"""Start no attempt that is unlikely to finish in its time, and learn how long attempts take.

Under overload the oldest call is the one with the least time left. Starting it would spend the
tool on attempts that are all cut off, and leave the outcome of each write unknown.
"""

import asyncio
import time

from toolbus.model.run_times import GRACE
from toolbus_workers.model.tool import ToolAnswer
from toolbus_workers.runtime.job import Job, Next, Verdict
from toolbus_workers.runtime.shedding import Shedders


async def in_time(shedders: Shedders, below: Next, job: Job) -> Verdict:
    shedder, now = shedders[job.link.queue], time.time()
    if now > job.call.time_began + GRACE and shedder.is_too_late(job, now):
        return shedder.refuse(job, now)
    shedder.running += 1
    try:
        verdict = await below(job)
    except asyncio.CancelledError:
        if job.attempts.running:
            shedder.run_times.note(job.attempts.running, is_cut_off=True)
        raise
    finally:
        shedder.running -= 1
    # A failure says nothing of how long the work takes, and more time would not have mended it.
    if isinstance(verdict, ToolAnswer):
        shedder.run_times.note(job.attempts[-1])
    return verdict
