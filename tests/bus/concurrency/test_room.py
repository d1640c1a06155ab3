"""Who gets room, who waits, and when room comes back."""

import asyncio

import pytest

from toolbus.concurrency.room import MIB, NoRoomError, Room


class Holder:
    """A task that takes each of `sizes` in turn, and keeps its room until it is ended."""

    def __init__(self, room, caller, tool, *sizes, seconds=60):
        self.has_room = False

        async def hold():
            for size in sizes:
                await room.take(caller, tool, int(size * MIB), seconds)
                await asyncio.sleep(0)
            self.has_room = True
            await asyncio.Future()

        self.task = asyncio.create_task(hold())


async def settled(*holders):
    for _ in range(10):
        await asyncio.sleep(0)
    return [each.has_room for each in holders]


async def end(*holders):
    for each in holders:
        each.task.cancel()
    await settled()


async def test_one_tool_leaves_room_for_other_tools_callers_and_sizes():
    room = Room(100 * MIB)
    flood = [Holder(room, "ann", "slow", 10) for _ in range(20)]
    assert await settled(*flood) == [True] * 5 + [False] * 15
    whose = (("ann", "fast", 10), ("bob", "slow", 10), ("ann", "slow", 0.4))
    others = [Holder(room, *each) for each in whose]
    assert all(await settled(*others))
    await end(*others, flood[0])
    assert await settled(*flood[5:7]) == [True, False]
    await end(*flood)
    assert room.free == 100 * MIB


async def test_a_caller_with_many_tools_leaves_room_and_then_goes_last():
    room = Room(100 * MIB)
    flood = [Holder(room, "ann", f"tool {n}", 10) for n in range(20)]
    assert sum(await settled(*flood)) == 8
    first, second = Holder(room, "bob", "a", 20), Holder(room, "eve", "a", 20)
    assert await settled(first, second) == [True, False]
    await end(*flood[:2])
    assert await settled(second, flood[8]) == [True, False]
    await end(*flood, first, second)


async def test_smaller_calls_do_not_overtake_but_one_that_has_room_does():
    room = Room(100 * MIB)
    grows = Holder(room, "ann", "a", 30, 50)
    large, small = Holder(room, "ann", "a", 500), Holder(room, "ann", "a", 2)
    assert await settled(grows, large, small) == [True, False, False]
    await end(grows)
    assert await settled(large, small) == [True, False]
    await end(large, small)


async def test_waiting_ends_and_whoever_has_most_waiting_is_turned_away():
    room = Room(100 * MIB, most_waiting=3 * MIB // 2)
    ann = [Holder(room, "ann", "a", 60) for _ in range(4)]
    bob = Holder(room, "bob", "a", 60, seconds=0.05)
    for refused in (ann[3], bob):
        with pytest.raises(NoRoomError):
            await refused.task
    await end(ann[0])
    assert await settled(*ann[1:3]) == [True, False]
    await end(*ann)
    assert room.free == 100 * MIB


async def test_more_can_wait_the_less_of_each_is_in_memory():
    room = Room(MIB, most_waiting=MIB)
    flood = [Holder(room, "ann", "a", 1 / 16) for _ in range(25)]
    assert sum(await settled(*flood)) == 8
    assert [each.task.done() for each in flood] == [False] * 24 + [True]
    assert isinstance(flood[-1].task.exception(), NoRoomError)
    await end(*flood)
