"""Which attempts are not worth starting, by what this worker has seen of their tool."""

import logging
import math
from collections import defaultdict

from msgspec.structs import replace

from toolbus.model.errors import Kind
from toolbus.model.outcomes import Failure
from toolbus.model.run_times import RunTimes
from toolbus_workers.runtime.job import Job

log = logging.getLogger(__name__)

_WARN_EVERY = 60.0
_EVIDENTLY_WAITING = 1.0
"""A call that is still wanted this long after its caller was expected to leave has another sort."""


class Shedder:
    """That of one queue."""

    def __init__(self) -> None:
        self.run_times = RunTimes()
        self.running = 0
        self._warned_at = -math.inf

    def latest_start(self, job: Job, now: float) -> float:
        if job.has_effects:
            return math.inf  # To refuse it would leave it half done. Each step is judged by itself.
        call, latest_start = job.call, self.run_times.latest_start
        entered, is_first = call.hop.entered, not (job.attempts or job.is_repeat)
        if job.policy.idempotent:
            # It is harmless to cut off, so a second chance is worth even odds.
            latest = latest_start(entered, job.stop_at, now, 0.01 if is_first else 0.5)
        else:
            # Earlier links, steps and approvals have used up its time just as a queue would.
            latest = latest_start(call.time_began, job.stop_at, now)
        if is_first and now < call.wanted_by + _EVIDENTLY_WAITING:
            return min(latest, latest_start(entered, call.wanted_by, now))
        return latest

    def is_too_late(self, job: Job, now: float) -> bool:
        return now > self.latest_start(job, now) or self._is_a_blind_risk(job, now)

    def _is_a_blind_risk(self, job: Job, now: float) -> bool:
        """Until the tool has answered, only one write at a time starts with little time left."""
        if job.policy.idempotent or job.has_effects or not self.running:
            return False
        is_short = job.stop_at - now < min(now - job.call.hop.entered, job.policy.timeout)
        return is_short and self.run_times.mean(now) is None

    def refuse(self, job: Job, now: float) -> Failure:
        if failure := job.attempts.last_failure:
            return replace(failure)  # It says more, and as a copy it is not retried.
        tool, waited = job.link.tool, now - job.call.hop.entered
        if now > self._warned_at + _WARN_EVERY:
            self._warned_at = now
            log.warning("Refusing calls of %s that have waited too long to finish in time.", tool)
        reason = "is overloaded, and was unlikely to finish in the time that the call had left"
        # The backlog is about as long as this call has waited, so by then it will have gone.
        return Failure(tool, Kind.UNAVAILABLE, reason, retry_after=max(1.0, waited), shed=True)


Shedders = defaultdict[str, Shedder]
