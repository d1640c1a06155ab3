"""A process whose way to the broker is slow, or is a black hole."""

import asyncio
import math

import pytest
from msgspec.structs import replace

from tests.rig import Broker, Rig, error_kind, text, wait_for
from tests.rig.proxy import Wire
from tests.rig.setups.confinement import PASSWORDS, as_, written_users
from toolbus.broker.transport.pacing import PIECE, Window
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.model.errors import BrokerError
from toolbus.stores.payloads import PayloadGoneError

SIZE = 400_000
CONFINED = f"""
nats = {{ user = "${{USER_NAME}}", password = "${{PASSWORD}}", group = "${{GROUP:-}}" }}
workers.shop.tools = ["read", "write"]
encryption.keys = ["{bytes(range(32)).hex()}"]
tools.write.concurrency = 1
"""
slower = pytest.mark.interop


@pytest.fixture
async def wire(rig):
    async with Wire(rig.broker.port) as wire:
        yield wire


@pytest.fixture
async def wired_bus(rig, wire):
    bus = Bus(wire.url, rig.namespace, Config(), "worker")
    await bus.open(apply_settings=False)
    yield bus
    await bus.close()


@pytest.mark.parametrize("slow", ["bridge", "worker"])
@pytest.mark.parametrize(
    ("tool", "calls", "size", "rate"),
    [
        ("write", 14, SIZE, 1e6),
        # At this speed an ack can come too late, so only a write is sure to run once.
        pytest.param("write", 6, SIZE, 250e3, marks=slower),
        pytest.param("read", 8, 1_000_000, 1e6, marks=slower),
    ],
)
async def test_large_calls_cross_once_and_small_ones_overtake_them(
    rig, wire, slow, tool, calls, size, rate
):
    rig.nats = wire.url if slow == "worker" else rig.broker.url
    worker = rig.worker("sizes/bulky.py")
    rig.nats = wire.url if slow == "bridge" else rig.broker.url
    bridge = await rig.bridge().offers("read", "write")
    wire.rate = rate

    # Arguments go one way and results the other, so one run fills both.
    taking = [bridge.begin(tool, {"tag": "large", "text": "x" * size}) for _ in range(calls)]
    giving = [bridge.begin(tool, {"tag": "large", "size": size}) for _ in range(calls)]
    await wait_for(lambda: min(wire.carried["up"], wire.carried["down"]) > SIZE)
    assert not (await bridge.call("write", {"tag": "small"}))["isError"]
    assert not all(each.done() for each in taking) and not all(each.done() for each in giving)

    results = [len(text(each)) for each in await asyncio.gather(*taking, *giving)]
    assert results == [0] * calls + [size] * calls
    assert sorted(each["size"] for each in rig.journal(tag="large")) == results
    assert max(wire.carried.values()) < 1.4 * calls * size
    assert "Lost NATS" not in bridge.log + worker.log


@pytest.mark.parametrize("slow", ["bridge", pytest.param("worker", marks=slower)])
async def test_arguments_that_cannot_cross_in_time_leave_no_doubt(rig, wire, slow):
    rig.nats = wire.url if slow == "worker" else rig.broker.url
    rig.worker("sizes/bulky.py")
    rig.nats = wire.url if slow == "bridge" else rig.broker.url
    bridge = await rig.bridge().offers("write")
    wire.rate = 1e6
    arguments, meta = {"tag": "large", "text": "x" * 25 * SIZE}, {"toolbus/deadline-seconds": 8}
    result = await bridge.call("write", arguments, meta)
    assert error_kind(result) == "unavailable" and "did not run" in text(result)
    assert not rig.journal()


@slower
async def test_a_result_that_cannot_cross_in_time_does_not_hold_up_the_answer(rig, wire):
    rig.worker("sizes/bulky.py")
    rig.nats = wire.url
    bridge = await rig.bridge().offers("write")
    wire.rate = 1e6
    arguments, meta = {"tag": "large", "size": 40 * SIZE}, {"toolbus/deadline-seconds": 6}
    result = await bridge.call("write", arguments, meta)
    assert error_kind(result) == "still_running" and "could not be fetched" in text(result)
    wire.rate = math.inf
    assert len(text(await bridge.call("write", arguments))) >= 40 * SIZE
    assert len(rig.journal(tag="large")) == 1


async def test_payloads_cross_one_by_one_and_a_short_one_overtakes_a_long_one(bus, wired_bus, wire):
    sizes = {"long": 5 * SIZE, "first": 2 * SIZE, "second": 2 * SIZE, "third": 2 * SIZE}
    packed = {n: await bus.payloads.pack(bytes(s), "tool", 2e9, 0) for n, s in sizes.items()}
    wire.rate, carried = 1e6, {}

    async def fetch(name):
        await wired_bus.payloads.unpack(packed[name], 0)
        carried[name] = wire.carried["down"]

    await asyncio.gather(*map(fetch, sizes))
    assert list(carried) == ["first", "second", "third", "long"]
    assert carried["first"] < 2 * sizes["first"] + SIZE


@pytest.mark.parametrize("slow", ["bridge", pytest.param("worker", marks=slower)])
async def test_parked_calls_cross_once_too_with_encryption_and_a_confined_worker(tmp_path, slow):
    (tmp_path / "users").mkdir()
    users = written_users(tmp_path / "users", CONFINED)
    broker = Broker(tmp_path / "broker", "nats-server", users, env=PASSWORDS)
    with Rig(tmp_path, broker) as rig:
        rig.adopt(broker)
        rig.namespace = "bus"
        rig.config(CONFINED)
        async with Wire(broker.port) as wire:
            rig.nats = wire.url if slow == "bridge" else broker.url
            bridge = rig.bridge(env=as_("bridge"))
            await wait_for(bridge.is_ready)
            rig.nats = wire.url if slow == "worker" else broker.url
            worker = rig.worker("sizes/bulky.py", env=as_("shop"))
            await bridge.offers("write")
            wire.rate = 1e6

            holding = bridge.begin("write", {"tag": "holds the only place", "wait": 2})
            await rig.noted(event="start")
            large = {"tag": "large", "text": "x" * SIZE, "size": SIZE}
            results = await asyncio.gather(*(bridge.begin("write", large) for _ in range(2)))
            assert [len(text(each)) for each in (await holding, *results)] == [0, SIZE, SIZE]
            assert [each["size"] for each in rig.journal(tag="large")] == [SIZE, SIZE]
            assert wire.carried["up" if slow == "bridge" else "down"] < 1.4 * 2 * SIZE
            assert "WARNING" not in bridge.log + worker.log


async def test_transfers_that_give_up_one_after_another_do_not_each_begin():
    window, begun = Window(latency=60), []

    async def carry(number):
        async with window.carrying(SIZE):
            begun.append(number)
            await asyncio.Event().wait()

    for each in [asyncio.create_task(carry(number)) for number in range(5)]:
        await asyncio.sleep(0.01)
        each.cancel()
    assert begun == [0]


async def test_a_payload_is_no_larger_than_its_sender_says(bus):
    payload = await bus.payloads.pack(bytes(2 * SIZE), "tool", 2e9, 0)
    assert bus.payloads.size_of(payload) == 2 * SIZE
    with pytest.raises(PayloadGoneError):
        await bus.payloads.unpack(replace(payload, size=SIZE), 0)


async def test_a_patient_reader_keeps_no_other_waiting_through_an_outage(wired_bus, wire):
    payloads = wired_bus.payloads
    payload = await payloads.pack(bytes(2 * SIZE), "tool", 2e9, 0)
    wire.cut()
    await wait_for(lambda: wired_bus.connection.epoch)
    patient = [asyncio.create_task(payloads.unpack(payload, math.inf)) for _ in range(20)]
    await asyncio.sleep(0)
    with pytest.raises(BrokerError):
        await asyncio.wait_for(payloads.unpack(payload, 0), 30)
    await wire.mend()
    assert set(await asyncio.gather(*patient)) == {bytes(2 * SIZE)}


async def test_a_receiver_gets_chunks_only_while_it_is_behind(bus):
    json, pacing = b'"%s"' % (b"x" * SIZE), bus.connection.pacing

    def pack(receiver, call_id):
        return bus.payloads.pack(json, "tool", 2e9, 0, (receiver, call_id))

    for call_id in "abc":
        assert not (await pack("quick", call_id)).key
        pacing.confirm(call_id)
    assert not (await pack("slow", "d")).key
    spilled = await pack("slow", "e")
    assert spilled.chunks > SIZE // PIECE and await bus.payloads.unpack(spilled, 0) == json


async def test_neither_a_request_nor_a_ping_times_out_behind_bytes_that_arrive(
    bus, wired_bus, wire
):
    connection, heard = wired_bus.connection, asyncio.Queue()
    await connection.subscribe(inbox := connection.new_inbox(), heard.put_nowait)
    await connection.client.flush()
    wire.rate = 250e3
    for _ in range(4):
        bus.connection.publish(inbox, bytes(SIZE))
    await bus.connection.client.flush()
    assert await wired_bus.catalog.bucket.get("generation")
    assert heard.qsize() == 4 and connection.epoch == 0


async def test_a_black_hole_is_noticed_though_the_socket_is_full(wired_bus, wire):
    connection = wired_bus.connection
    wire.stall()
    for _ in range(50):
        connection.publish(connection.new_inbox(), bytes(SIZE))
    with pytest.raises(BrokerError):
        await wired_bus.catalog.bucket.get("generation")
    await wait_for(lambda: connection.epoch)
