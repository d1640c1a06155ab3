"""What a worker that is stopping still serves, and which calls it leaves to others."""

import time
from collections.abc import Collection

from toolbus_workers.runtime.job import Job
from toolbus_workers.runtime.offers import Offer

_LONGEST_WAIT_FOR_A_TURN = 30.0
_LONGEST_WAIT_FOR_A_STEP = 3.0


class Draining:
    def __init__(self, jobs: Collection[Job]) -> None:
        """`jobs` is a live view of those that the worker holds."""
        self._jobs = jobs
        self._began = time.time()
        self._roots = {_root(job) for job in jobs}

    def needed(self, offers: dict[str, Offer]) -> dict[str, Offer]:
        """The tools that calls in hand wait for, which perhaps no other worker serves.

        A call that came in with such a step does not count, or a busy worker would never stop.
        """
        ours = (job for job in self._jobs if _root(job) in self._roots)
        tools = {tool for job in ours for tool, _ in job.awaited.values()}
        return {queue: each for queue, each in offers.items() if each.definition.name in tools}

    def let_go(self) -> None:
        now, outers_of_jobs = time.time(), {job.call.parent for job in self._jobs}
        for job in self._jobs:
            far_from_starting = job.waiting.is_for_turn and not (job.lease and job.lease.since)
            is_late = far_from_starting and now > self._began + _LONGEST_WAIT_FOR_A_TURN
            if is_late or now > job.call.deadline + 15:
                job.task.cancel()  # Left without an ack, it goes to another worker.
            elif job.call.id not in outers_of_jobs and self._is_held_up(job, now):
                job.is_handed_back = True
                job.task.cancel()

    def _is_held_up(self, job: Job, now: float) -> bool:
        if not (job.policy.resumable and job.awaited) or job.is_handed_back:
            return False
        since = max(self._began, *(began for _, began in job.awaited.values()))
        return now > since + _LONGEST_WAIT_FOR_A_STEP


def _root(job: Job) -> str:
    return job.call.lineage.root or job.call.id
