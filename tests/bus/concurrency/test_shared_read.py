"""One read serves many, but never somebody who asks after it was expired."""

import asyncio

from toolbus.concurrency.bulk_reads import SharedRead


async def test_those_who_overlap_share_a_read_unless_it_expires_meanwhile():
    began, may_end, reads = asyncio.Event(), asyncio.Event(), []

    async def read():
        reads.append(number := len(reads))
        began.set()
        await may_end.wait()
        await asyncio.sleep(0)
        return number

    shared = SharedRead(read, 0.0)
    first = asyncio.create_task(shared())
    await began.wait()
    shared.expire()
    later = asyncio.gather(shared(), shared(), shared())
    may_end.set()
    assert (await first, await later) == (0, [1, 1, 1])
