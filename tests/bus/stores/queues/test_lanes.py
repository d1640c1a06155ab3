"""Which stream holds a queue, when the account has too few for one in each lane."""

import asyncio

import pytest

from tests.rig import wait_for
from tests.rig.setups.limited import NAMES, account, answer_all, limited_rig, opened
from toolbus.broker.limits import LimitError
from toolbus.model.envelopes import Link
from toolbus.model.names import SHARDS
from toolbus.model.policy import Policy
from toolbus.stores.queues.lanes import SHARED_STREAMS

LINKS = [Link(name, "1.0.0", Policy()) for name in NAMES]


async def homes(bus):
    return {link.lane: (await bus.queue.find_stream(link.lane)).name for link in LINKS}


@pytest.mark.parametrize(
    ("limits", "streams"),
    [("max_streams: 15", 1), ("max_streams: 20", 4), ("max_bytes_required: true", 4)],
)
async def test_processes_that_start_together_agree(tmp_path, nats_server, limits, streams):
    async def start(links):
        async with opened(rig) as bus:
            await asyncio.gather(*map(bus.queue.open, links))
            return await homes(bus)

    async with limited_rig(tmp_path, nats_server, account(limits)) as rig:
        one, other, third = await asyncio.gather(*map(start, (LINKS, LINKS[::-1], LINKS)))
        assert one == other == third
        assert len(set(one.values())) == streams
        await rig.broker.reload(account())
        assert await start(LINKS) == one


async def test_the_first_shared_stream_is_the_same_whichever_tool_asks(tmp_path, nats_server):
    link = next(each for each in LINKS if each.lane not in SHARDS[::SHARED_STREAMS])
    config = account("max_streams: 15")
    async with limited_rig(tmp_path, nats_server, config) as rig, opened(rig) as bus:
        await bus.queue.open(link)
        assert bus.queue.stream_of(link.lane).name == f"{rig.namespace}_calls+{SHARDS[0]}"


async def test_with_room_for_all_each_lane_has_its_own(tmp_path, nats_server):
    config = account("max_streams: 46, max_consumers: 1000")
    async with limited_rig(tmp_path, nats_server, config) as rig, opened(rig) as bus:
        await asyncio.gather(*map(bus.queue.open, LINKS))
        assert await homes(bus) == {e.lane: f"{rig.namespace}_calls~{e.lane}" for e in LINKS}


async def test_a_group_needs_a_stream_of_its_own(tmp_path, nats_server):
    config, link = account("max_streams: 15"), Link("pay", "1.0.0", Policy(), group="bank")
    async with limited_rig(tmp_path, nats_server, config) as rig, opened(rig) as bus:
        await bus.queue.open(LINKS[0])
        await bus.openings.serve()
        with pytest.raises(LimitError, match=r"max_streams = 15.* raise it to 16") as refusal:
            await bus.openings.ask(link)
        assert refusal.value.limit == "max_streams"


async def test_resizing_a_stream_keeps_the_lanes_that_it_gets_meanwhile(tmp_path, nats_server):
    limits = "max_streams: 15, max_bytes_required: true, max_file: "
    async with (
        limited_rig(tmp_path, nats_server, account(f"{limits}100MB")) as rig,
        opened(rig) as bus,
    ):
        await bus.queue.open(next(each for each in LINKS if each.lane in SHARDS[::SHARED_STREAMS]))
        await rig.broker.reload(account(f"{limits}200MB"))
        [only] = await bus.queue.streams()
        assert len((await only.info())["config"]["subjects"]) < len(SHARDS)
        fitted = only.fitted

        async def while_a_worker_starts(*arguments):
            await asyncio.gather(*map(bus.queue.open, LINKS))
            return await fitted(*arguments)

        only.fitted = while_a_worker_starts
        await only.update({})
        config = (await only.info())["config"]
        assert (len(config["subjects"]), config["max_bytes"]) == (len(SHARDS), 8 << 20)


async def test_an_account_that_an_older_release_has_filled(tmp_path, nats_server):
    async with limited_rig(tmp_path, nats_server, account()) as rig, opened(rig) as bus:
        await bus.queue.open(LINKS[0])
        only = bus.queue.stream_of(LINKS[0].lane)
        own_lane = {"subjects": (await only.info())["config"]["subjects"]}
        await rig.broker.reload(account("max_streams: 15"))
        rig.worker(tmp_path / "tools.py")
        await answer_all(bridge := rig.bridge())

        async def has_all_lanes():
            return len((await only.info())["config"]["subjects"]) == len(SHARDS)

        assert await has_all_lanes()

        # An older bridge does this when it starts. The first time, there is still no other place.
        await only.update(own_lane)
        await wait_for(has_all_lanes)
        await answer_all(bridge)
        await rig.broker.reload(account("max_streams: 100"))
        await only.update(own_lane)
        await answer_all(bridge)
        assert len(await bus.queue.streams()) == len({link.lane for link in LINKS})

        async def is_empty():
            return not await bus.queue_reader.occupied()

        await wait_for(is_empty)
