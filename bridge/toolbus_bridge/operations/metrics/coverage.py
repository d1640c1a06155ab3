"""A window of history, with what it lacks. Time that nobody recorded is not time without calls."""

import math
from dataclasses import dataclass

from toolbus.model.errors import FullError
from toolbus_bridge.observers.stats.history import Window
from toolbus_bridge.observers.stats.recorder import STORED_WITHIN, Recorder
from toolbus_bridge.observers.stats.uptime import Span, Uptime, clipped

_NOT_STORED = (
    "The broker is too full to store counts. The latest calls of other bridges are missing here."
)
_NO_DETAIL = (
    "Some counts were stored without detail, as an older bridge does. Percentiles marked ~ are "
    "rough, and repeats and cancelled calls may be undercounted."
)


@dataclass
class Coverage:
    window: Window
    gaps: list[Span]
    """When no bridge is known to have counted."""
    warnings: list[str]

    def unrecorded(self, since: float = 0, until: float = math.inf) -> float:
        return round(sum(end - start for start, end in clipped(self.gaps, since, until)), 1)


async def read_window(recorder: Recorder, seconds: float) -> Coverage:
    """Raises BrokerError."""
    warnings = []
    try:
        await recorder.store_counts()
    except FullError:
        warnings.append(_NOT_STORED)
    window = await recorder.history.read(seconds)
    # A bridge stores that it was watching only once it has stored its counts.
    uptime = await recorder.uptime.read(window.since, window.until)
    if not warnings:
        uptime.add(Uptime([(max(recorder.started, window.until - STORED_WITHIN), window.until)]))
    if any(each.durations.is_rough for each in window.summary.tools.values()):
        warnings.append(_NO_DETAIL)
    return Coverage(window, uptime.unwatched(window.since, window.until), warnings)
