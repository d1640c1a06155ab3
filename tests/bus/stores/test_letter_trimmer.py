"""Which dead letters give way, and that the room really comes back."""

import asyncio
import time
from collections import Counter

import msgspec
import pytest
from msgspec.structs import replace

from tests.rig import Broker, Rig
from tests.rig.calls import new_call
from toolbus.model import codec
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Failure
from toolbus.model.payload import Payload
from toolbus.stores.dead_letters import DeadLetter
from toolbus.stores.letter_trimmer import LetterTrimmer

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


async def trim(trimmer, budget, **limits):
    await trimmer.catch_up()
    await trimmer.trim(budget, **limits)


async def used(bus):
    return (await bus.connection.read_account()).storage


async def test_a_flood_pushes_out_its_own_oldest_and_never_what_must_stay(bus):
    old = DeadLetter(*failed("flood"))
    await bus.dead_letters.safe.put(old.call.key, codec.encode(old))
    unknown, quiet = await write(bus, "flood", 3, safe=False), await write(bus, "quiet", 2)
    flood = await write(bus, "flood", 50)
    trimmer, other = LetterTrimmer(bus.dead_letters), LetterTrimmer(bus.dead_letters)
    await asyncio.gather(trim(trimmer, 7.5 * SIZE), trim(other, 7.5 * SIZE))
    assert trimmer.in_payloads // SIZE == 7
    assert await bus.dead_letters.ids() == {old.call.id, *unknown, *quiet, *flood[-5:]}
    assert await bus.dead_letters.pushed_out() == {"flood": 45}
    assert await used(bus) < 11.5 * SIZE
    await trim(trimmer, 0, most=0)
    assert await bus.dead_letters.ids() == {old.call.id, *unknown}
    assert (trimmer.lasting // SIZE, trimmer.in_payloads) == (1, 0)


async def test_a_drop_takes_every_letter_of_its_call_under_any_key(bus):
    letters, (call, outcome) = bus.dead_letters, failed("first", size=1)
    call = replace(call, links=(call.link, replace(call.link, tool="second")))
    await letters.consider(call, outcome, patience=5)
    unsafe = replace(outcome, link=1, failures=(replace(outcome.failure, safe=False),))
    await letters.consider(call, unsafe, patience=5)
    odd = DeadLetter(*failed("odd", size=1))
    await letters.safe.put(f"elsewhere.{odd.call.id}", codec.encode(odd))
    assert (await letters.extent()).kept == 3
    for call_id in (call.id, odd.call.id):
        await letters.drop(await letters.get(call_id))
    assert await letters.ids() == set()


async def test_too_many_give_way_by_the_same_rule_and_the_broker_evicts_none(bus):
    await write(bus, "quiet", 2)
    await write(bus, "flood", 10, size=1)
    await trim(LetterTrimmer(bus.dead_letters), 100 * SIZE, most=6)
    letters = await bus.dead_letters.latest(0, 100)
    assert Counter(each.call.tool for each in letters) == {"quiet": 2, "flood": 4}
    for stream in bus.streams[-2:]:
        config = (await stream.info())["config"]
        assert stream.name.endswith(("_dead", "_unknown"))
        assert (config["max_msgs"], config["discard"]) == (-1, "new")


async def test_a_letter_that_was_dropped_makes_room_for_the_next(bus):
    trimmer = LetterTrimmer(bus.dead_letters)
    first, second = await write(bus, "tool", 2)
    await trim(trimmer, 2.5 * SIZE)
    await bus.dead_letters.drop(await bus.dead_letters.get(second))
    (third,) = await write(bus, "tool", 1)
    await trim(trimmer, 2.5 * SIZE)
    assert await bus.dead_letters.ids() == {first, third}
