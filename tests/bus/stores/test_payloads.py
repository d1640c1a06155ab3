"""Arguments and results that are larger than one message."""

import time

import pytest

from tests.rig import Broker, Rig, error_kind, text, wait_for
from tests.rig.clients import http_client, modern

MIB = 1024 * 1024


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.worker("shapes.py")
    return await module_rig.bridge().offers("echo")


async def stored_chunks(rig):
    async with rig.broker.jetstream() as js:
        return (await js.stream_info(f"KV_{rig.namespace}_payloads")).state.messages


async def is_cleaned_up(rig):
    return await stored_chunks(rig) == 0


async def sweep_around(bridge, max_payload):
    for edge in (max_payload // 2, max_payload):
        for size in range(edge - 700, edge + 100, 47):
            for tool in ("echo", "store"):
                assert len(text(await bridge.call(tool, {"text": "x" * size}))) == size
    assert "Lost NATS" not in bridge.log


async def test_sizes_around_the_brokers_max_payload(bridge, module_rig):
    await sweep_around(bridge, MIB)
    await wait_for(lambda: is_cleaned_up(module_rig))


async def test_sizes_around_a_small_max_payload(tmp_path):
    broker = Broker(tmp_path / "broker", config="max_payload: 16384")
    with Rig(tmp_path, broker) as rig:
        rig.adopt(broker)
        rig.worker("shapes.py")
        await sweep_around(await rig.bridge().offers("echo"), 16384)


async def test_32_mib_pass_both_ways_and_more_is_refused(bridge, module_rig):
    large = "0123456789abcdef" * 2 * MIB
    is_whole = text(await bridge.call("store", {"text": large})) == large
    assert is_whole
    result = await bridge.call("sized", {"size": 33 * MIB})
    assert error_kind(result) == "failed" and "over the limit of 32 MiB" in text(result)
    headers, body = modern("tools/call", {"name": "store", "arguments": {"text": "x" * 33 * MIB}})
    async with http_client() as http:
        assert (await http.post(bridge.url, headers=headers, json=body)).status_code == 413
    await wait_for(lambda: is_cleaned_up(module_rig))


async def test_orphans_are_swept_and_a_keyed_result_is_kept(bridge, module_rig):
    call = ("sized", {"size": 2 * MIB}, {"toolbus/idempotency-key": "large"})
    await bridge.call(*call)
    kept = await stored_chunks(module_rig)
    async with module_rig.broker.jetstream() as js:
        orphan = f"$KV.{module_rig.namespace}_payloads.echo.{int(time.time()) - 1}.abcd.0"
        await js.publish(orphan, b"the first chunk of a put that was interrupted")

    async def is_swept():
        return await stored_chunks(module_rig) == kept

    await wait_for(is_swept)
    assert len(text(await bridge.call(*call))) == 2 * MIB


async def test_a_replica_that_is_far_behind_loses_no_payload(bus, monkeypatch):
    async def knows_nothing(key):
        return None

    json = b"x" * 1_200_000
    payload = await bus.payloads.pack(json, "tool", time.time() + 60, time.time() + 30)
    monkeypatch.setattr(bus.payloads._bucket, "get", knows_nothing)
    assert await bus.payloads.unpack(payload, time.time() + 30) == json
