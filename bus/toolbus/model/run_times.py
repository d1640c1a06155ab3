"""How long a tool has lately taken, and so how late an attempt can still start."""

import math
from collections import deque

from toolbus.model.outcomes import Attempt

GRACE = 0.25
"""A call that is younger than this has not waited, however little time it has."""
_SAMPLES = 200
_MEMORY = 300.0
_OVERHEAD = 0.05
"""For the claim that comes before an attempt."""


def unwaited_until(since: float, until: float) -> float:
    """Up to when a call counts as not having waited. Such a call is always tried."""
    return since + max(GRACE, (until - since) / 10)


class RunTimes:
    """Those of one tool. Times are Unix seconds."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float, bool]] = deque(maxlen=_SAMPLES)

    def note(self, attempt: Attempt, is_cut_off: bool = False) -> None:
        """An attempt that answered, or that its deadline or its caller stopped."""
        ended = attempt.started + attempt.seconds
        self._samples.append((ended, attempt.seconds - attempt.asking, is_cut_off))

    def mean(self, now: float) -> float | None:
        """Of the attempts that answered. None if there has lately been none."""
        answered = [seconds for seconds, is_cut_off in self._recent(now) if not is_cut_off]
        return sum(answered) / len(answered) if answered else None

    def latest_start(self, since: float, until: float, now: float, risk: float = 0.01) -> float:
        """For a call that has had `since` then, and is to end by `until` but for this `risk`.

        Under overload every call starts at about this time, so the tail decides, not the mean.
        """
        unwaited = unwaited_until(since, until)
        # An attempt that was cut off would have taken longer, and nobody knows by how much.
        # One that would not have fitted even without a wait says nothing against waiting.
        needs = sorted(
            seconds * 2 if is_cut_off else seconds
            for seconds, is_cut_off in self._recent(now)
            if seconds < until - unwaited
        )
        if not needs:
            return math.inf
        need = needs[-1 - int(len(needs) * risk)]
        # The fewer the samples, the likelier it is that the next is longer than all of them.
        return max(unwaited, until - need * (1.1 + 1 / len(needs)) - _OVERHEAD)

    def _recent(self, now: float) -> list[tuple[float, bool]]:
        return [(seconds, cut) for ended, seconds, cut in self._samples if ended > now - _MEMORY]
