"""Which tool each caller tends to call after which."""

from typing import NamedTuple

from toolbus.model.recent import Recent

LIKELY = 0.7
FADE = 0.9
"""What is left of a tool's counts each time it is followed again."""
LONGEST_PAUSE = 600.0
MAX_ENTRIES = 10_000
_ENOUGH = 2.5
"""Three faded counts. One or two in a row are often chance."""
_FORGOTTEN = 0.02
_NOTHING = ""


class _Step(NamedTuple):
    caller: str
    tool: str
    at: float


class Habits:
    """Calls follow each other within a session. What they teach holds for all of its caller's."""

    def __init__(self) -> None:
        self._last_steps: Recent[tuple[str, str], _Step] = Recent(MAX_ENTRIES)
        self._counts: Recent[tuple[str, str], dict[str, float]] = Recent(MAX_ENTRIES)

    def note(self, caller: str, session: str, tool: str, now: float) -> None:
        steps = self._last_steps
        # A tool that mostly ends the work must not seem to be always followed by the exception.
        while steps and next(iter(steps.values())).at < now - LONGEST_PAUSE:
            self._count(steps.popitem(last=False)[1], _NOTHING)
        if before := steps.pop((caller, session), None):
            self._count(before, tool)
        steps.put((caller, session), _Step(caller, tool, now))

    def likely_after(self, caller: str, tool: str) -> str | None:
        counts = self._counts.get((caller, tool), {})
        if (total := sum(counts.values())) < _ENOUGH:
            return None
        commonest = max(counts, key=counts.__getitem__)
        return commonest if commonest != _NOTHING and counts[commonest] > LIKELY * total else None

    def _count(self, step: _Step, successor: str) -> None:
        before = self._counts.pop((step.caller, step.tool), {})
        counts = {tool: count * FADE for tool, count in before.items() if count > _FORGOTTEN}
        counts[successor] = counts.get(successor, 0.0) + 1
        self._counts.put((step.caller, step.tool), counts)
