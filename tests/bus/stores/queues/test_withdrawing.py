"""What taking a pull back needs, and nats-py alone does not give."""

import asyncio
import contextlib

from tests.rig import wait_for
from toolbus.stores.queues.pulling import Puller


async def test_a_flush_confirms_what_was_buffered_before_it(bus):
    client, inbox = bus.connection.client, bus.connection.new_inbox()
    subscription = await client.subscribe(inbox)
    for _ in range(32):
        await client.publish(inbox, bytes(65536))
    await client.flush()
    assert subscription.pending_msgs == 32


async def test_a_puller_ends_though_its_cancellation_was_swallowed(bus):
    async def swallow_a_cancellation(*_):
        pulling.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(0)

    bus.connection.subscribe = swallow_a_cancellation
    pulling = asyncio.create_task(Puller(bus.connection, bus.queue, "ping.0_0_0.any", 1).run(print))
    await wait_for(lambda: pulling.done())
    assert pulling.exception() is None
