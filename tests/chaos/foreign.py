"""Somebody else's stream, which fills one node's max_file_store.

Each node gets a stream of its own. One with replicas could not give the room back: a node that
is over its limit takes no part in its streams' elections, and a purge needs a leader.
"""

import asyncio
import contextlib

import nats
from nats.js.api import Placement
from nats.js.errors import APIError

_NO_ROOM = {10023, 10047}
"""JetStream's codes for a server that has reached its max_file_store."""


@contextlib.asynccontextmanager
async def foreign_stream(node, url):
    """Fills for as long as the block lasts. Gives an event, which is set when the node is full."""
    name, is_full = f"foreign-{node}", asyncio.Event()
    options = {"max_reconnect_attempts": -1, "reconnect_time_wait": 0.25, "error_cb": _ignore}
    client = await nats.connect(url, **options)
    jetstream, place = client.jetstream(timeout=2), Placement(tags=[node])
    await _persist(lambda: jetstream.add_stream(name=name, placement=place))
    filling = asyncio.ensure_future(_fill(jetstream, name, is_full))
    try:
        yield is_full
        filling.cancel()
        await _persist(lambda: jetstream.purge_stream(name))
    finally:
        filling.cancel()
        with contextlib.suppress(nats.errors.Error, OSError):
            await client.close()


async def _fill(jetstream, subject, is_full):
    """Ever smaller messages close the last gap, and take whatever the bus frees."""
    size, task = 1 << 19, asyncio.current_task()
    # nats-py can swallow a cancellation while it sends something large.
    while not task.cancelling():
        try:
            await jetstream.publish(subject, bytes(size))
        except nats.errors.Error as error:
            if isinstance(error, APIError) and error.err_code in _NO_ROOM:
                if size > 512:
                    size //= 4
                    continue
                is_full.set()
            await asyncio.sleep(0.05)


async def _persist(request, tries=60):
    for _ in range(tries - 1):
        with contextlib.suppress(nats.errors.Error):
            return await request()
        await asyncio.sleep(0.5)
    return await request()


async def _ignore(error):
    """The node may be killed under this client too."""
