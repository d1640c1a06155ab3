"""A worker that stops leaves no mark on the calls that were on their way to it."""

import asyncio
import itertools

import pytest

from tests.rig import Broker, Rig, info

READ = {"TOOLS": "read"}
STOPS = 30


@pytest.fixture(params=["nats-server-oldest", "nats-server-current"])
def rig(request, tmp_path):
    broker = Broker(tmp_path / "broker", request.param)
    with Rig(tmp_path, broker) as rig:
        rig.adopt(broker)
        rig.config("[tools.read]\nidempotent = true")
        yield rig


async def test_workers_stop_under_steady_calls(rig):
    workers = [rig.worker("scripted.py", env=READ) for _ in range(2)]
    bridge, tags, rolling = rig.bridge(), itertools.count(), True
    await bridge.sees_workers(2)

    async def keep_calling():
        while rolling:
            result = await bridge.call("read", {"tag": str(next(tags))})
            assert not result["isError"] and info(result)["attempts"] == 1

    callers = asyncio.gather(*(keep_calling() for _ in range(32)))
    for worker in itertools.islice(itertools.cycle(workers), STOPS):
        assert await worker.stop() == 0
        worker.start()
        await bridge.sees_workers(2)
    rolling = False
    await callers
    assert len(rig.journal(event="start")) == next(tags)


async def test_a_call_that_comes_again_at_once_has_lost_no_worker(rig):
    rig.worker("scripted.py", env=READ)
    bridge = await rig.bridge().offers("read")
    async with rig.broker.jetstream() as js:
        stream, consumer = await the_queue(js)
        pull = await js.pull_subscribe_bind(consumer, stream)

        async def turn_one_back():
            (message,) = await pull.fetch(timeout=30)
            await message.nak()

        turning_back = asyncio.ensure_future(turn_one_back())
        while not turning_back.done():
            assert info(await bridge.call("read", {"tag": "t"}))["attempts"] == 1
        await turning_back


async def the_queue(js):
    (queue,) = [
        (stream.config.name, consumer.name)
        for stream in await js.streams_info()
        if "_calls~" in stream.config.name
        for consumer in await js.consumers_info(stream.config.name)
    ]
    return queue
