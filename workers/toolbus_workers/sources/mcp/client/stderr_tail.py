"""The last lines that a mounted program wrote on stderr."""

import time
from collections import deque

from toolbus.model.evidence import Evidence

_LINES = 20
_MAX_LINE = 300
_MAX_BYTES = 2500


class StderrTail:
    def __init__(self) -> None:
        self._lines: deque[tuple[float, str]] = deque(maxlen=_LINES)

    def add(self, masked_line: str) -> None:
        line = masked_line if len(masked_line) <= _MAX_LINE else f"{masked_line[:_MAX_LINE]}…"
        self._lines.append((time.monotonic(), line))

    def text(self, since: float = 0.0) -> str:
        """`since` is by the monotonic clock."""
        lines = "\n".join(line for at, line in self._lines if at >= since)
        return Evidence(stderr=lines).within(_MAX_BYTES).stderr
