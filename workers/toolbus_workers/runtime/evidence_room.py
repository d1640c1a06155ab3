"""Bounds what a call's evidence takes, since it travels in every message and record of the call."""

import re
import time
from dataclasses import dataclass, field

from msgspec.structs import replace

from toolbus.broker.connection import Connection
from toolbus.model.envelopes import Call
from toolbus.model.evidence import Evidence, room_in
from toolbus.model.outcomes import Failure, evidence_size
from toolbus.model.recent import Recent
from toolbus_workers.runtime.job import Job

WHOLE_PER_MINUTE = 10
"""How many calls that fail at one place keep all their evidence, on each worker."""
BRIEF = 700
_FRAME = re.compile(r'^[ |]*File ".*', re.MULTILINE)


@dataclass
class _Flood:
    ends: float
    calls: list[str] = field(default_factory=list)


class EvidenceRoom:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._floods: Recent[int, _Flood] = Recent(1024)

    def keep(self, job: Job, evidence: Evidence) -> None:
        """Give it to the job's last attempt. The earlier ones share the room that is left."""
        job.attempts[-1].evidence = self._unless_in_flood(job.call, evidence)
        room, seen = self._room_for(job.call), set()
        for attempt in reversed(job.attempts):
            if kept := attempt.evidence:
                if (texts := (kept.traceback, kept.stderr)) in seen and any(texts):
                    kept = Evidence(kept.message, is_cut=True)
                seen.add(texts)
                attempt.evidence = kept.within(room)
                room -= attempt.evidence.size

    def fitted(self, job: Job, failure: Failure) -> Failure:
        """For a failure outside any attempt, which carries its own evidence."""
        if not failure.evidence:
            return failure
        room = self._room_for(job.call) - evidence_size(*job.attempts)
        evidence = self._unless_in_flood(job.call, failure.evidence)
        return replace(failure, evidence=evidence.within(room))

    def _room_for(self, call: Call) -> int:
        """A link that has fallbacks leaves half to them."""
        used = evidence_size(*call.hop.attempts, *call.hop.failures)
        return (room_in(self._connection.max_size) - used) // (2 if call.later_links else 1)

    def _unless_in_flood(self, call: Call, evidence: Evidence) -> Evidence:
        # The frames tell one fault from another. Messages differ with every call's values.
        place, now = hash((call.link.tool, *_FRAME.findall(evidence.traceback))), time.monotonic()
        if not (flood := self._floods.get(place)) or flood.ends < now:
            self._floods.put(place, flood := _Flood(now + 60))
        if call.id not in flood.calls and len(flood.calls) < WHOLE_PER_MINUTE:
            flood.calls.append(call.id)
        if call.id in flood.calls or evidence.size <= BRIEF:
            return evidence
        return replace(evidence, like=flood.calls[-1]).within(BRIEF)
