"""The calls that this bridge has lately seen refused or fail.

They are kept in memory, since a broker that refuses calls may well refuse to store that too.
"""

import heapq
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from toolbus.model.envelopes import READ_BY_CALLER, Call
from toolbus.model.errors import Cause, Kind
from toolbus.model.outcomes import Outcome
from toolbus.model.troubles import Setbacks
from toolbus_bridge.model.events import Ended, Events, Refused, UnknownToolCalled

COUNT_FOR = 60.0
FAULTS = (Kind.TRANSIENT, Kind.TIMEOUT, Kind.FAILED, Kind.OUTCOME_UNKNOWN)
_ONCE_ANSWERED = 10.0
"""A refusal counts for only this long if the tool has answered since."""
_MOST_TOOLS = 50
_MOST_ANSWERS = 300
_MOST_AGES = 5
_TIMER_SLACK = 0.05
_LONGEST_REASON = 300


@dataclass
class _Run:
    """One tool's setbacks of one sort."""

    seconds: deque[list[int]] = field(default_factory=lambda: deque(maxlen=int(COUNT_FOR)))
    """Each second that had any, and how many."""
    latest: deque[float] = field(default_factory=lambda: deque(maxlen=_MOST_AGES))
    reason: str = ""
    last: float = 0.0
    counts_for: float = COUNT_FOR

    def add(self, reason: str) -> None:
        self.reason, self.last, self.counts_for = reason, time.monotonic(), COUNT_FOR
        self.latest.append(self.last)
        if not self.seconds or self.seconds[-1][0] != int(self.last):
            self.seconds.append([int(self.last), 0])
        self.seconds[-1][1] += 1

    def told(self, tool: str, now: float) -> Setbacks:
        count = sum(count for second, count in self.seconds if second + 1 > now - COUNT_FOR)
        ages = [round(now - each, 4) for each in self.latest if each > now - COUNT_FOR]
        return Setbacks(tool, count, self.reason[:_LONGEST_REASON], now - self.last, ages)


class RecentSetbacks:
    def __init__(self, events: Events, is_known: Callable[[str], object]) -> None:
        self._is_known = is_known
        self._refused: dict[str, _Run] = {}
        self._failed: dict[str, _Run] = {}
        self._missed: dict[str, _Run] = {}
        self._answered: dict[str, float] = {}
        events.on(UnknownToolCalled, self._on_unknown_tool)
        events.on(Refused, self._on_refused)
        events.on(Ended, self._on_ended)

    @property
    def refused(self) -> list[Setbacks]:
        return _latest(self._refused)

    @property
    def failed(self) -> list[Setbacks]:
        return _latest(self._failed)

    @property
    def missed(self) -> list[Setbacks]:
        return _latest(self._missed)

    @property
    def answered(self) -> dict[str, float]:
        now = time.monotonic()
        self._answered = {tool: at for tool, at in self._answered.items() if at > now - COUNT_FOR}
        latest = heapq.nlargest(_MOST_ANSWERS, self._answered.items(), key=lambda each: each[1])
        return {tool: round(now - at, 4) for tool, at in latest}

    def _on_unknown_tool(self, called: UnknownToolCalled) -> None:
        if self._is_known(called.name):
            self._missed.setdefault(called.name, _Run()).add("")

    def _on_refused(self, refused: Refused) -> None:
        # The rate limits that end a request in the bridge are its caller's own, or its budget.
        if refused.outcome.failure.kind is Kind.UNAVAILABLE:
            self._note(refused.call, refused.outcome)

    def _on_ended(self, ended: Ended) -> None:
        if not ended.outcome.answer:
            if not (ended.is_second_hand or ended.outcome.caller_left or _is_old(ended.outcome)):
                self._note(ended.call, ended.outcome)
        elif not (ended.adopted and _is_old(ended.outcome)):
            self._answered[ended.call.tool] = time.monotonic()
            self._failed.pop(ended.call.tool, None)
            if run := self._refused.get(ended.call.tool):
                run.counts_for = _ONCE_ANSWERED

    def _note(self, call: Call, outcome: Outcome) -> None:
        failure = outcome.failure
        if call.method not in READ_BY_CALLER or call.is_unasked:
            return
        if call.in_batch and outcome.never_ran and failure.told_cause in (Cause.BUSY, Cause.PAUSED):
            return  # That is how a batch finds its pace.
        if failure.kind in (Kind.UNAVAILABLE, Kind.RATE_LIMIT):
            self._refused.setdefault(call.tool, _Run()).add(failure.reason)
        elif failure.kind in FAULTS and not _was_cut_short(call, outcome):
            self._failed.setdefault(call.tool, _Run()).add(failure.reason)


def _was_cut_short(call: Call, outcome: Outcome) -> bool:
    """Whether it ended for want of the time that its caller had taken off its deadline."""
    was_stopped = outcome.failure.kind in (Kind.TIMEOUT, Kind.OUTCOME_UNKNOWN)
    return call.hurried and was_stopped and outcome.ended > call.deadline - _TIMER_SLACK


def _is_old(outcome: Outcome) -> bool:
    """A repeat or a task's poll can fetch an outcome long after its call."""
    return outcome.ended < time.time() - COUNT_FOR


def _latest(runs: dict[str, _Run]) -> list[Setbacks]:
    now = time.monotonic()
    for tool in [tool for tool, run in runs.items() if run.last + run.counts_for < now]:
        del runs[tool]
    told = (run.told(tool, now) for tool, run in runs.items())
    return sorted(told, key=lambda each: each.age)[:_MOST_TOOLS]
