"""The console shows only the end of a call's id, so whatever takes an id takes that too."""

import re

ID_TAIL = 8
_TAIL = re.compile(rf"(?:…|\.\.\.)?([0-9a-f]{{{ID_TAIL}}})")


def tail_in(given: str) -> str | None:
    """The last digits of an id, if that is what was given."""
    match = _TAIL.fullmatch(given)
    return match[1] if match else None
