"""What a fault left behind. It is masked, and for operators alone: no caller is ever shown it."""

import msgspec

from toolbus.model.codec import Record

MAX_MESSAGE = 1000
MAX_BYTES = 5000
"""Of one piece of evidence. Like all sizes here, it counts bytes of JSON."""
_MAX_TOGETHER = 8 * 1024
_FIELD_NAMES = 130
_CUT = "[…]"


class Evidence(Record):
    message: str = ""
    """The exception's class and text, and those of its first cause."""
    traceback: str = ""
    stderr: str = ""
    """The last lines that a mounted program wrote."""
    is_cut: bool = False
    """Something was left out for want of room."""
    like: str = ""
    """In a flood: the id of a call that failed at the same place, and has the whole traceback."""

    @property
    def size(self) -> int:
        return _size(self)

    def within(self, room: int) -> "Evidence":
        """The message comes first. The other texts keep their ends, which say most."""
        if self.size <= room:
            return self
        room -= _FIELD_NAMES
        has_more = self.traceback or self.stderr
        message = both_ends(self.message, max(room // 2, min(room, 200)) if has_more else room)
        room -= _size(message)
        stderr = _end(self.stderr, room // 2 if self.traceback else room)
        traceback = _end(self.traceback, room - _size(stderr))
        return Evidence(message, traceback, stderr, True, self.like)


ELSEWHERE = Evidence("Withheld here, since another group of workers can read this record.")
"""Stands for evidence in what a confined worker of another group is sent, or can fetch."""


def room_in(max_size: int) -> int:
    """For all the evidence of a call, or in a heartbeat, if a message may have `max_size` bytes.

    A dead letter can hold it twice, beside arguments that take half of the message.
    """
    return min(_MAX_TOGETHER, max_size // 16)


def both_ends(text: str, room: int) -> str:
    """`text`, or else its start and its end."""
    if _size(text) <= room:
        return text
    keep = room
    while keep > 20:
        cut = f"{text[: keep - keep // 3]} {_CUT} {text[-(keep // 3) :]}"
        if (size := _size(cut)) <= room:
            return cut
        keep = min(keep - 1, keep * room // size)
    return ""


def _end(text: str, room: int) -> str:
    """As many of the last lines as fit."""
    if not text or _size(text) <= room:
        return text
    kept, room = list[str](), room - _size(_CUT)
    for line in reversed(text.split("\n")):
        if _size(line) > room:
            kept = kept or [both_ends(line, room)]
            break
        kept.append(line)
        room -= _size(line)
    return "\n".join([_CUT, *reversed(kept)]) if any(kept) else ""


def _size(value: object) -> int:
    return len(msgspec.json.encode(value))
