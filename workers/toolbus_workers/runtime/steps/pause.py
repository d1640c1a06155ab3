"""Start no attempt of a tool that an operator has paused. The call waits, up to its `max_wait`."""

import asyncio
import time

from toolbus.stores.controls import Controls, paused
from toolbus.telemetry import tracing
from toolbus_workers.runtime.job import Job, Next, Pass, Verdict


async def pause(controls: Controls, below: Next, job: Job) -> Verdict:
    while True:
        if not controls.may_start(job.link.tool) and not await _sit_out(controls, job):
            # The original of a copy may be running, on another worker.
            return Pass.NOT_NEEDED if job.may_be_spare else paused(job.link)
        if (verdict := await below(job)) is not Pass.OVERRULED:
            return verdict


async def _sit_out(controls: Controls, job: Job) -> bool:
    """Returns whether the pause, if there is one, has ended in time."""
    tool = job.link.tool
    await controls.catch_up(tool)
    if not controls.is_paused(tool):
        return True
    since = time.time() if job.attempts or job.is_repeat else job.call.hop.entered
    # A moment before the deadline, whose error would not name the pause.
    by = min(job.call.start_by(since), job.stop_at - 0.05)
    job.waiting.is_for_turn = True
    try:
        with tracing.span("paused", {"gen_ai.tool.name": tool}):
            async with asyncio.timeout(by - time.time()):
                while controls.is_paused(tool):
                    await controls.changed.wait()
    except TimeoutError:
        return False
    finally:
        job.waiting.is_for_turn = False
    return True
