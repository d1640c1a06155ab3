"""The second connection with which a process looks at another node."""

import asyncio

from tests.rig import wait_for


async def test_a_visit_that_is_cancelled_as_it_ends_leaves_no_task_behind(bus):
    connection, leaving, readers = bus.connection, asyncio.Event(), []

    async def visit():
        async with connection.visit(connection.client._current_server) as visitor:
            await visitor.request(f"{connection.api_prefix}.INFO")
            readers.extend(each._wait_for_msgs_task for each in visitor._subs.values())
            leaving.set()

    visiting = asyncio.create_task(visit())
    await leaving.wait()
    assert visiting.cancel() and readers
    await wait_for(lambda: all(each.done() for each in readers), 10)
