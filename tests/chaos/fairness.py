"""Promise 7, judged by order and counts: who started while a quiet caller waited?"""

import bisect
import math
import statistics
from typing import NamedTuple

from tests.chaos.history import CROWDED_TOOLS, SETTLING, Finding

BACKLOG = 50
"""With fewer of its calls waiting, a flood could not crowd out anybody."""
USUAL, MOST = 15, 45
"""How many of a flood's calls may start while a quiet one waits: the median, and at worst.

Each tool starts 20 a second, and goes on while the quiet call crosses a busy bridge. In order of
arrival the count would be the whole backlog, which is hundreds.
"""


class Wait(NamedTuple):
    """That of one quiet call, as far as no other fault can have lengthened it."""

    token: str
    backlog: int
    overtaken: int
    was_refused: bool


class Flood(NamedTuple):
    began: float
    waits: list[Wait]
    starts: int
    """Of its own calls, from the first of these waits to the last."""


def floods(history):
    started = {}
    for run in history.runs:
        if run.tool in CROWDED_TOOLS:
            started[run.token] = min(run.started, started.get(run.token, math.inf))
    calls = [call for call in history.calls if call.tool in CROWDED_TOOLS and call.requests]
    faults = [fault for fault in history.faults if fault.action == "flood"]
    return [_flood(fault, history.faults, calls, started) for fault in faults]


def _flood(fault, faults, calls, started):
    own = [call for call in calls if fault.began <= call.sent <= fault.ended]
    loud = [call for call in own if call.caller == "flood"]
    arrivals = sorted(call.sent for call in loud)
    departures = sorted(min(started.get(call.token, math.inf), call.ended) for call in loud)
    starts = sorted(started[call.token] for call in loud if call.token in started)
    spans = [(each.began, each.ended + SETTLING) for each in faults if each.action != "flood"]
    waits, times = [], []
    for call in sorted((c for c in own if c.caller == "quiet"), key=lambda call: call.sent):
        calm_until = min((low for low, high in spans if high > call.sent), default=math.inf)
        backlog = bisect.bisect(arrivals, call.sent) - bisect.bisect(departures, call.sent)
        if calm_until > call.sent and backlog >= BACKLOG:
            until = min(started.get(call.token, call.ended), calm_until)
            was_refused = call.token not in started and call.ended < calm_until
            waits.append(Wait(call.token, backlog, _between(starts, call.sent, until), was_refused))
            times.append(call.sent)
    return Flood(fault.began, waits, _between(starts, times[0], times[-1]) if times else 0)


def _between(times, low, high):
    return bisect.bisect(times, high) - bisect.bisect(times, low)


def unfairness(history):
    for flood in floods(history):
        for wait in flood.waits:
            if wait.was_refused:
                yield Finding(
                    "crowded out", f"{wait.token} was refused behind {wait.backlog} calls"
                )
            elif wait.overtaken > MOST:
                yield Finding("crowded out", f"{wait.token} waited for {wait.overtaken} starts")
        if len(flood.waits) < 3:
            continue
        first = flood.waits[0].token
        if (usual := statistics.median(wait.overtaken for wait in flood.waits)) > USUAL:
            yield Finding("crowded out", f"{first} and those after it waited for {usual:g} starts")
        # The quiet caller asks for a tenth of the turns, so an even split would waste the rest.
        if flood.starts < 2 * (len(flood.waits) - 1):
            why = f"{first} and {len(flood.waits) - 1} more left a flood {flood.starts} starts"
            yield Finding("capacity unused", why)
