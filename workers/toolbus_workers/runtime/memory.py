"""How a job waits for room in this worker's memory."""

import contextlib
import time

from toolbus.concurrency.room import MIB, NoRoomError, Room, Rooms
from toolbus_workers.runtime.job import Job, Pass, Verdict


def new_rooms() -> Rooms:
    return Rooms(Room(256 * MIB), Room(256 * MIB), Room(192 * MIB))


async def take_room(room: Room, job: Job, size: int) -> None:
    """The job keeps it until it ends. Raises NoRoomError after the link's `max_wait`."""
    now = time.time()
    seconds = job.call.start_by(now) - now
    if not job.call.parent:
        return await room.take(job.call.caller, job.link.tool, size, seconds)
    # The room may be held by the calls that wait for this one, so it must not wait for long.
    with contextlib.suppress(NoRoomError):
        await room.take(job.call.caller, job.link.tool, size, min(seconds, 1.0))
    return room.cover(job.call.caller, job.link.tool, size)


def no_room(job: Job) -> Verdict:
    if job.may_be_spare:
        return Pass.NOT_NEEDED  # The original may be running, on another worker.
    return job.cannot_start("found its worker busy with other large calls", retry_after=5.0)
