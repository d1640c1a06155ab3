"""What the sweep deletes from the ledger and the keys, and what it must leave."""

import time

import msgspec
import pytest
from msgspec.structs import replace

from tests.rig import Broker, Rig, wait_for
from tests.rig.calls import new_call
from toolbus.model import codec
from toolbus.model.payload import Payload
from toolbus.stores.keys import Keyed
from toolbus.stores.lease import Lease, LedgerLostError
from toolbus.stores.ledger import Claim
from toolbus.stores.payloads import PayloadGoneError
from toolbus.stores.repeats import Awaited

LARGE = msgspec.json.encode("x" * 5000)
LONG_AGO = 3600


@pytest.fixture(scope="module")
def broker(tmp_path_factory, nats_server):
    broker = Broker(tmp_path_factory.mktemp("broker"), nats_server)
    yield broker
    broker.kill()


@pytest.fixture
def rig(tmp_path, broker):
    with Rig(tmp_path, broker) as rig:
        yield rig


async def write(bus, ago, **fields):
    """A write of this bridge's, whose deadline was `ago` seconds ago."""
    generation, deadline = await bus.ledger.generation(), time.time() - ago
    usual = {"bridge": bus.process, "kept": True, "repeat_window": 300.0}
    return replace(new_call(), generation=generation, deadline=deadline, **usual | fields)


async def ended(bus, ago, inline=10_000, **fields):
    call = await write(bus, ago, **fields)
    result = await bus.payloads.pack(LARGE, call.tool, time.time() + 86400, 0, inline)
    outcome = replace(call.answered(result, [], False), ended=min(call.deadline, time.time()))
    assert await bus.ledger.write(call, outcome, 0)
    return call


async def left_of(bus, call):
    if not (outcome := await bus.ledger.outcome(call)):
        return "nothing"
    try:
        assert await bus.payloads.unpack(outcome.answer, 0) == LARGE
    except PayloadGoneError:
        return "ending"
    return "result"


async def test_each_ending_stays_for_as_long_as_somebody_can_use_it(bus):
    task = await ended(bus, LONG_AGO, patient=True, keyless=True)
    await bus.keys.keep_task(task)
    older = await write(bus, LONG_AGO)
    stored = codec.encode(older.answered(Payload(msgspec.Raw(LARGE)), [], False))
    await bus.ledger.bucket.put(older.key, stored)
    read = {"repeat_window": 0, "patient": True, "keyless": True}
    cases = {
        "before its deadline": (await ended(bus, -60, repeat_window=0, kept=False), "result"),
        "within its window": (await ended(bus, 280), "result"),
        "past its window": (await ended(bus, 320), "ending"),
        "long over": (await ended(bus, LONG_AGO), "nothing"),
        "of a dead bridge": (await ended(bus, LONG_AGO, bridge="dead"), "ending"),
        "in chunks": (await ended(bus, LONG_AGO, inline=0, bridge="dead", **read), "ending"),
        "never a task": (await ended(bus, LONG_AGO, **read), "nothing"),
        "a task": (task, "result"),
        "with a key": (await ended(bus, LONG_AGO, repeat_window=0), "result"),
        "from before the upgrade": (older, "result"),
    }
    claimed = await write(bus, LONG_AGO)
    await bus.ledger.write(claimed, Claim("w", "t", 0, idempotent=False), 0)
    for _ in ("results", "endings"):
        await bus.retention.sweep()
    left = {name: await left_of(bus, call) for name, (call, _) in cases.items()}
    assert left == {name: expected for name, (_, expected) in cases.items()}
    assert (await bus.ledger.read_latest(claimed)).record


async def test_the_sweep_comes_back_when_a_result_is_due(bus):
    call = await ended(bus, 308)

    async def is_swept():
        await bus.retention.sweep()
        return await left_of(bus, call) == "ending"

    assert not await is_swept()
    await wait_for(is_swept)


async def test_an_ending_stays_while_its_call_may_be_queued(bus):
    queued = await write(bus, LONG_AGO)
    await bus.queue.open(queued.link)
    await bus.queue.publish(queued)
    assert await bus.ledger.write(queued, queued.answered(Payload(), [], False), 0)
    await bus.retention.sweep()
    assert await bus.ledger.outcome(queued)


async def test_a_worker_that_slept_until_the_ending_had_gone_says_nothing(bus):
    lease = Lease(bus.ledger, await write(bus, LONG_AGO), "w", idempotent=False)
    bus.connection.start_over()
    with pytest.raises(LedgerLostError):
        await lease.hold()


async def test_repeat_records_and_questions_go_when_they_are_over(bus):
    for name, ago in (("a", LONG_AGO), ("b", 200)):
        call = await write(bus, ago)
        awaited = Awaited("dead", 1, call.deadline + call.repeat_window, msgspec.Raw(b"{}"))
        await bus.repeats.write(f"repeat.write.{name}", [awaited], 0)
        await bus.keys.keep_round(name, Keyed(call, ""))
    assert not await bus.keys.find_round("a")
    await bus.retention.sweep()
    assert sorted(await bus.keys.bucket.keys()) == ["repeat.write.b", "round.b"]


async def test_a_task_gives_up_its_arguments_once_it_has_ended(bus):
    params = Payload(msgspec.Raw(LARGE))
    done = await ended(bus, LONG_AGO, params=params)
    running = await write(bus, LONG_AGO, params=params)
    for call in (done, running):
        await bus.keys.keep_task(call)
    await bus.retention.sweep()
    assert await bus.keys.find_task(done.id) == replace(done, params=Payload())
    assert await bus.keys.find_task(running.id) == running
