"""Exceptions of the servers in this process. Their libraries log them, and answer without them."""

import logging
import time
from collections import deque

from toolbus.model.evidence import Evidence
from toolbus.telemetry.logs import current_call
from toolbus_workers.model.evidence import traced

_LIBRARIES = ("mcp", "fastmcp")
_logged: deque[tuple[str, float, Evidence]] = deque(maxlen=256)


class _Listener(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # This runs in the server's thread, whose context has the call and its secrets.
        if (call := current_call.get()) and record.exc_info and (error := record.exc_info[1]):
            _logged.append((call.id, time.monotonic(), traced(error)))


_listener = _Listener(logging.ERROR)


def listen() -> None:
    for name in _LIBRARIES:
        logging.getLogger(name).addHandler(_listener)


def logged_for(call_id: str, since: float) -> Evidence | None:
    """The first, since a later one only reports it again. `since` is by the monotonic clock."""
    return next((each for of, at, each in tuple(_logged) if of == call_id and at >= since), None)
