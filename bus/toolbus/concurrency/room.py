"""Bounds the memory that large calls take, by making them wait for room.

A task keeps its room until it ends, so no way out of a call can leak any. As in the shared buffer
of a network switch, each share must leave as much free as it has taken. So slow calls of one tool
fill about half of a room, and there is room at once for another tool or caller.
"""

import asyncio
import math
import time
from collections import Counter, deque
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

MIB = 1024 * 1024
SMALL = 32 * 1024
"""Up to this many bytes need no room."""
_READ_AHEAD = 512 * 1024
"""A request that waits has up to this much of itself in memory, from two reads of its socket."""
_LARGEST_PART = 0.6
"""What is larger counts as this part of a room, so that it runs alone and still leaves some."""


class NoRoomError(Exception):
    """No room came free in time, or too many were waiting for it."""


class Share(NamedTuple):
    caller: str
    tool: str
    is_large: bool
    """Calls of some kilobytes do not wait behind those of megabytes."""


@dataclass(eq=False, slots=True)
class _Hold:
    share: Share = field(default=Share("", "", False))
    size: int = 0
    tasks: int = 0


class _Waiter(NamedTuple):
    since: float
    hold: _Hold
    share: Share
    size: int
    is_granted: asyncio.Future[bool]


class Room:
    """Its methods act for the current task, together with the tasks that it goes on to start."""

    def __init__(self, capacity: int, most_waiting: float = math.inf) -> None:
        """`most_waiting` bounds the bytes that have been read ahead for those who wait."""
        self.free = capacity
        self._largest = int(capacity * _LARGEST_PART)
        self._most_waiting = most_waiting
        self._taken = Counter[Share | str]()
        """By each share, and by each caller."""
        self._waiting = Counter[str]()
        """The bytes read ahead, by caller."""
        self._lines: dict[Share | _Hold, deque[_Waiter]] = {}
        self._current = ContextVar[_Hold | None]("hold", default=None)

    async def take(self, caller: str, tool: str, size: int, seconds: float) -> None:
        """Wait until the task may have `size` bytes in all. Raises NoRoomError."""
        hold, share, size = self.enter(), Share(caller, tool, size > MIB), min(size, self._largest)
        if size <= hold.size:
            return self.shrink(size)
        waiter = _Waiter(time.monotonic(), hold, share, size, asyncio.Future())
        # One that has some room already must not stand behind one that waits for that room.
        place = hold if hold.size else share
        (line := self._lines.setdefault(place, deque())).append(waiter)
        self._count(waiter, 1)
        try:
            self._admit()
            self._limit_waiting()
            if not waiter.is_granted.done():
                await asyncio.wait([waiter.is_granted], timeout=seconds)
        finally:
            if not waiter.is_granted.done():
                line.remove(waiter)
                self._decide(waiter, is_granted=False)
                self._admit()
        if not (waiter.is_granted.done() and waiter.is_granted.result()):
            raise NoRoomError
        return None

    def cover(self, caller: str, tool: str, size: int) -> None:
        """Have at least `size` bytes, without waiting, for what is in memory already."""
        if (size := min(size, self._largest)) > (hold := self.enter()).size:
            self._set(hold, Share(caller, tool, size > MIB), size)

    def shrink(self, size: int = 0) -> None:
        if (hold := self._current.get()) and size < hold.size:
            self._set(hold, hold.share, size)
            self._admit()

    def enter(self) -> _Hold:
        """What this task's children take from now on is kept until this task ends."""
        if not ((hold := self._current.get()) and hold.tasks):
            self._current.set(hold := _Hold())
            task = asyncio.current_task()
            assert task is not None
            self._tie(hold, task)
        return hold

    def keep_for(self, task: asyncio.Task[None]) -> None:
        """Keep the room until `task` has ended too."""
        if (hold := self._current.get()) and hold.tasks:
            self._tie(hold, task)

    def _tie(self, hold: _Hold, task: asyncio.Task[None]) -> None:
        def untie(_: object) -> None:
            hold.tasks -= 1
            if not hold.tasks:
                self._set(hold, hold.share, 0)
                self._admit()

        hold.tasks += 1
        task.add_done_callback(untie)

    def _set(self, hold: _Hold, share: Share, size: int) -> None:
        size = size if hold.tasks else 0  # A child can outlive the task that it took room for.
        for whose, change in ((hold.share, -hold.size), (share, size)):
            self.free -= change
            for key in (whose, whose.caller):
                self._taken[key] += change
                if not self._taken[key]:
                    del self._taken[key]
        hold.share, hold.size = share, size

    def _admit(self) -> None:
        """The caller who has least goes first, and then whoever has waited longest."""
        lines = [line for line in self._lines.values() if line]
        for line in sorted(lines, key=lambda it: (self._taken[it[0].share.caller], it[0].since)):
            while line and self._fits(line[0]):
                waiter = line.popleft()
                self._set(waiter.hold, waiter.share, waiter.size)
                self._decide(waiter, is_granted=True)
        self._lines = {place: line for place, line in self._lines.items() if line}

    def _fits(self, waiter: _Waiter) -> bool:
        own, share = waiter.hold.size, waiter.share
        # A caller with many shares must leave some for other callers.
        to_leave = max(self._taken[share] - own, (self._taken[share.caller] - own) // 4, 0)
        return self.free + own - waiter.size >= to_leave

    def _limit_waiting(self) -> None:
        """Turn away the latest of the caller who has most waiting."""
        while self._waiting.total() > self._most_waiting:
            ((caller, _),) = self._waiting.most_common(1)
            theirs = (line for line in self._lines.values() if line[0].share.caller == caller)
            self._decide(max(theirs, key=lambda line: line[-1].since).pop(), is_granted=False)
            self._admit()

    def _decide(self, waiter: _Waiter, is_granted: bool) -> None:
        self._count(waiter, -1)
        waiter.is_granted.set_result(is_granted)

    def _count(self, waiter: _Waiter, sign: int) -> None:
        self._waiting += Counter({waiter.share.caller: sign * min(waiter.size, _READ_AHEAD)})


class Rooms(NamedTuple):
    """A call takes them in this order, so none waits for room that a call behind it has."""

    arguments: Room
    """For arguments as JSON."""
    parsed: Room
    """For the objects that they are parsed to."""
    results: Room
