"""Which dead letters give way, and that the room really comes back."""

import asyncio
import time
from collections import Counter

import msgspec
import pytest
from msgspec.structs import replace

from tests.rig import Broker, Rig, error_kind, info, wait_for
from tests.rig.calls import new_call
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.model import codec
from toolbus.model.envelopes import Failure, Payload
from toolbus.model.errors import Kind
from toolbus.stores.dead_letters import DeadLetter

SIZE = 100_000


@pytest.fixture
def rig(tmp_path, nats_server):
    broker = Broker(tmp_path / "broker", nats_server)
    with Rig(tmp_path, broker) as rig:
        rig.adopt(broker)
        yield rig


def failed(tool, safe=True, size=SIZE):
    call, params = new_call(), Payload(msgspec.Raw(msgspec.json.encode("x" * size)))
    call = replace(call, tool=tool, links=(replace(call.link, tool=tool),), params=params)
    return call, call.given_up(Failure(tool, Kind.FAILED, "failed", safe), [], time.time())


async def write(bus, tool, count, **how):
    letters = [failed(tool, **how) for _ in range(count)]
    for letter in letters:
        await bus.dead_letters.consider(*letter, patience=5)
    return [call.id for call, _ in letters]


async def used(bus):
    return (await bus.connection.read_account()).storage


async def test_a_flood_pushes_out_its_own_oldest_and_never_what_must_stay(bus, rig):
    old = DeadLetter(*failed("flood"))
    await bus.dead_letters.buckets[0].put(old.call.key, codec.encode(old))
    unknown, quiet = await write(bus, "flood", 3, safe=False), await write(bus, "quiet", 2)
    flood = await write(bus, "flood", 50)
    other = Bus(rig.nats, rig.namespace, Config(), "worker")
    await other.open(apply_settings=False)
    await asyncio.gather(*(each.letter_room.trim(7.5 * SIZE) for each in (bus, other)))
    await other.close()
    assert await bus.dead_letters.ids() == {old.call.id, *unknown, *quiet, *flood[-5:]}
    assert await bus.dead_letters.pushed_out() == {"flood": 45}
    assert await used(bus) < 11.5 * SIZE
    await bus.letter_room.trim(0, most=0)
    assert await bus.dead_letters.ids() == {old.call.id, *unknown}
    assert {tool: size // SIZE for tool, size in bus.letter_room.lasting().items()} == {"flood": 4}
    assert bus.letter_room.in_payloads() // SIZE == 3


async def test_too_many_give_way_by_the_same_rule_and_the_broker_evicts_none(bus):
    await write(bus, "quiet", 2)
    await write(bus, "flood", 10, size=1)
    await bus.letter_room.trim(100 * SIZE, most=6)
    letters, _ = await bus.dead_letters.newest(100)
    assert Counter(each.call.tool for each in letters) == {"quiet": 2, "flood": 4}
    for bucket in bus.dead_letters.buckets:
        config = (await bucket.stream.info())["config"]
        assert (config["max_msgs"], config["discard"]) == (-1, "new")


async def test_a_letter_that_was_dropped_makes_room_for_the_next(bus):
    first, second = await write(bus, "tool", 2)
    await bus.letter_room.trim(2.5 * SIZE)
    await bus.dead_letters.drop(await bus.dead_letters.get(second))
    (third,) = await write(bus, "tool", 1)
    await bus.letter_room.trim(2.5 * SIZE)
    assert await bus.dead_letters.ids() == {first, third}


async def test_an_operator_sees_what_gave_way_and_frees_the_rest(bus, rig):
    rig.config("tools.write = { max_wait = 0.1 }")
    rig.worker("scripted.py", env={"TOOLS": "write"})
    bridge = await rig.bridge().offers("write")
    await rig.run("pause", "write", "--url", bridge.base)
    before = await used(bus)
    results = [await bridge.call("write", {"tag": tag * 4 * SIZE}) for tag in "abc"]
    assert [error_kind(each) for each in results] == ["unavailable"] * 3

    async def has_given_way():
        await bus.letter_room.trim(9 * SIZE)
        return await bus.dead_letters.pushed_out()

    await wait_for(has_given_way)
    assert "make room: 1 of write" in (await rig.run("dead", "list", "--url", bridge.base))[2]
    assert "dead_letters_pushed_out_total 1" in (await bridge.get("/metrics")).text
    await rig.run("resume", "write", "--url", bridge.base)
    for action, result in zip(("drop", "replay"), results[1:], strict=True):
        assert (await rig.run("dead", action, info(result)["id"], "--url", bridge.base))[0] == 0

    async def is_free():
        return await used(bus) < before + SIZE

    await wait_for(is_free, 10)
