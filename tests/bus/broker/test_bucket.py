"""Changing a value while others do too, and watching it."""

import asyncio
import gc

from tests.rig import wait_for
from toolbus.broker.bucket import Bucket
from toolbus.broker.connection import Connection
from toolbus.broker.login import Login
from toolbus.model.codec import Codec

NUMBERS = Codec(int)


async def test_no_update_is_lost_and_none_leaves_the_value_alone(rig):
    def count(data):
        return NUMBERS.decode(data) + 1 if data else 0

    connection = Connection(rig.nats, "test", Login())
    await connection.open(30)
    try:
        bucket = Bucket(connection, "updates", replicas=1)
        await bucket.stream.ensure(update=False)
        written = await asyncio.gather(*(bucket.update("key", count) for _ in range(5)))
        assert sorted(written) == [0, 1, 2, 3, 4]
        before = await bucket.read_latest("key", NUMBERS)
        assert await bucket.update("key", lambda _: None) is None
        assert await bucket.read_latest("key", NUMBERS) == before
    finally:
        await connection.close()


async def test_a_watch_that_ends_as_it_begins_leaves_no_task(bus):
    await bus.limits.put("key", b"1")
    async with bus.limits.watch() as changes:  # nats-py's first request starts a lasting reader.
        await anext(changes)
    before = asyncio.all_tasks()
    for _ in range(20):
        async with bus.limits.watch():
            pass

    def are_gone():
        return not any("_wait_for_msgs" in repr(task) for task in asyncio.all_tasks() - before)

    gc.disable()  # Or the collector would destroy them, with an error in the log.
    try:
        await wait_for(are_gone, 10)
    finally:
        gc.enable()
