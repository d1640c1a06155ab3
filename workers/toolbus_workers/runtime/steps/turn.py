"""Wait for a turn under the rate limit. Waiting is not a failure, and spends no retry."""

import math
import time

from toolbus.model.errors import Kind
from toolbus.stores.limiter import OVERRULED
from toolbus.telemetry import tracing
from toolbus_workers.runtime.job import Job, Next, Pass, Verdict

LATE_AFTER = 0.1
"""A turn that is used later than this would crowd the next ones, so it is given up instead."""


async def turn(below: Next, job: Job) -> Verdict:
    limiter, controls, lead = job.bus.limiter, job.bus.controls, 0.0
    # What a retry or a fault has cost the call does not count against its max_wait.
    disturbed = job.attempts or job.is_repeat
    since = time.time() if disturbed else job.call.hop.entered
    while True:
        job.policy, job.turn_expires = controls.policy(job.link), math.inf
        rates = job.policy.rates
        if rates or limiter.pause_left(job.link):
            by = job.call.start_by(max(since, job.bus.connection.connected_at))
            job.is_waiting_for_turn, began = True, time.monotonic()
            with tracing.span("wait for a turn", {"gen_ai.tool.name": job.link.tool}):
                given = await limiter.wait(job.link, job.call.hop.entered, by, lead)
            job.is_waiting_for_turn = False
            job.turn_wait += time.monotonic() - began
            await controls.catch_up(job.link.tool)
            if given is OVERRULED or controls.is_paused(job.link.tool):
                return Pass.OVERRULED
            if not given.booked and job.call.is_copy and not job.attempts:
                return Pass.NOT_NEEDED  # The original may have its turn, on another worker.
            if not given.booked:
                reason = "is at its rate limit, with no turn free in time"
                return job.failure(Kind.RATE_LIMIT, reason, max(0.0, given.at - time.time()))
            if rates:
                job.turn_expires = given.at + max(LATE_AFTER, min(r.interval for r in rates) / 10)
        verdict = await below(job)
        if verdict is not Pass.MISSED_TURN:
            return verdict
        # If booking itself is slow, only a turn further ahead can be reached in time.
        since = time.time()
        lead = min(1.0, lead + max(0.0, since - job.turn_expires))
