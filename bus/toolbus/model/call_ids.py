"""The id of a call, and the short form of it that people see."""

import os
import re
import time

CALL_ID = re.compile(r"[0-9a-f]{44}")

ID_TAIL = 8
"""The console shows only the end of an id, so whatever takes an id takes that too."""
_TAIL = re.compile(rf"(?:…|\.\.\.)?([0-9a-f]{{{ID_TAIL}}})")


def new_call_id() -> str:
    """Sorts by time, and cannot be guessed: it is also the id of the call's task."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(16).hex()}"


def began_at(call_id: str) -> float:
    return int(call_id[:12], 16) / 1000


def tail_in(given: str) -> str | None:
    """The last digits of an id, if that is what was given."""
    match = _TAIL.fullmatch(given)
    return match[1] if match else None
