"""A process whose way to the broker is slow, or is a black hole."""

import asyncio

import pytest

from tests.rig import text, wait_for
from tests.rig.proxy import Wire
from toolbus.broker.transport.pacing import PIECE
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.model.errors import BrokerError

SIZE = 400_000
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
        pytest.param("read", 6, SIZE, 250e3, marks=slower),
        pytest.param("write", 8, 1_000_000, 1e6, marks=slower),
    ],
)
async def test_large_calls_cross_once_and_small_ones_overtake_them(
    rig, wire, slow, tool, calls, size, rate
):
    rig.nats = wire.url if slow == "worker" else rig.broker.url
    worker = rig.worker("bulky.py")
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
    await connection.subscribe(inbox := connection.new_inbox(), heard.put)
    await connection.client.flush()
    wire.rate = 250e3
    for _ in range(4):
        await bus.connection.publish(inbox, bytes(SIZE))
    await bus.connection.client.flush()
    assert await wired_bus.catalog.bucket.get("generation")
    assert heard.qsize() == 4 and connection.epoch == 0


async def test_a_black_hole_is_noticed_though_the_socket_is_full(wired_bus, wire):
    connection = wired_bus.connection
    wire.stall()
    for _ in range(50):
        await connection.publish(connection.new_inbox(), bytes(SIZE))
    with pytest.raises(BrokerError):
        await wired_bus.catalog.bucket.get("generation")
    await wait_for(lambda: connection.epoch)
