"""Start a tool whose results have been large only when there is room for another such result.

A result is in memory before its size is known, so the tool's latest results stand in for it.
"""

from collections.abc import Awaitable

from toolbus.concurrency.room import MIB, NoRoomError, Room, Rooms
from toolbus_workers.model.tool import ToolAnswer
from toolbus_workers.runtime.job import Job, Next, Verdict
from toolbus_workers.runtime.memory import no_room, take_room


class ResultSizes:
    def __init__(self, room: Room) -> None:
        self._room = room
        self.expected: dict[tuple[str, bool], int] = {}

    def note(self, job: Job, answer: ToolAnswer) -> None:
        if (size := len(answer.json)) > MIB:
            self._room.cover(job.call.caller, job.link.tool, size)
        elif not self.expected:
            return
        # A few small results make up for a large one.
        if (size := max(size, self.expected.pop(_kind(job), 0) * 3 // 4)) > MIB:
            self.expected[_kind(job)] = size


def _kind(job: Job) -> tuple[str, bool]:
    """A tool that gives back what it is given has small results for small arguments."""
    return job.link.tool, bool(job.call.params.key)


def result_room(rooms: Rooms, sizes: ResultSizes, below: Next, job: Job) -> Awaitable[Verdict]:
    size = sizes.expected and sizes.expected.get(_kind(job))
    return _with_room(rooms.results, size, below, job) if size else below(job)


async def _with_room(room: Room, size: int, below: Next, job: Job) -> Verdict:
    try:
        await take_room(room, job, size)
    except NoRoomError:
        return no_room(job)
    return await below(job)
