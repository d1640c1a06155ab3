"""A full queue or disk refuses new calls, and never drops one that it accepted."""

import asyncio

import pytest

from tests.rig import Broker, Rig, error_kind, info, text
from toolbus.bus import unsafe_because


async def test_a_full_queue_refuses_only_its_own_tools_new_calls(rig):
    rig.config("[bus]\nmax_queued = 5")
    rig.worker("scripted.py", "--slots-per-tool", 1, env={"TOOLS": "flooded other"})
    bridge = await rig.bridge().offers("other")
    script = {"flooded": ["until go"]}
    calls = [bridge.begin("flooded", {"tag": str(n), "script": script}) for n in range(12)]
    finishing = asyncio.as_completed(calls)
    for _ in range(7):
        refused = await next(finishing)
        assert error_kind(refused) == "unavailable" and "did not run" in text(refused)
        assert info(refused)["error"]["retry_after"] > 0
    assert not (await bridge.call("other", {"tag": "t"}))["isError"]
    rig.write("go", "")
    assert [(await each)["isError"] for each in finishing] == [False] * 5
    assert len(rig.journal(tool="flooded", event="start")) == 5
    assert (await bridge.get("/admin/dead")).json()["total"] == 0


async def test_a_full_disk_refuses_new_calls_and_answers_accepted_ones(tmp_path):
    broker = Broker(tmp_path / "broker", jetstream="max_file_store: 3MB")
    with Rig(tmp_path, broker) as rig:
        rig.adopt(broker)
        rig.config("[tools.read]\nidempotent = true")
        rig.worker("scripted.py", env={"TOOLS": "read write"})
        bridge = await rig.bridge().offers("write")
        accepted = bridge.begin("write", {"tag": "accepted", "script": {"write": ["until go"]}})
        await rig.noted(tag="accepted")
        async with broker.jetstream() as js:
            await js.add_stream(name="filler", subjects=["filler"])
            for size in (100_000, 1000, 10):
                with pytest.raises(Exception, match="resource"):
                    for _ in range(200):
                        await js.publish("filler", bytes(size))

            for tool, meta in [
                ("read", {}),
                ("write", {}),
                ("write", {"toolbus/idempotency-key": "k"}),
            ]:
                refused = await bridge.call(tool, {"tag": "refused"}, meta)
                assert (
                    error_kind(refused) == "unavailable" and info(refused)["error"]["retry_after"]
                )
            rig.write("go", "")
            assert text(await accepted) == "write did accepted"
            await js.delete_stream("filler")
        assert not (await bridge.call("write", {"tag": "later"}))["isError"]
        assert not rig.journal(tag="refused")


async def test_a_call_past_its_deadline_never_starts(rig):
    worker = rig.worker("scripted.py", env={"TOOLS": "write"})
    bridge = await rig.bridge().offers("write")
    await worker.stop()
    call = bridge.begin("write", {"tag": "stale"}, {"toolbus/deadline-seconds": 2})
    await asyncio.sleep(0.7)
    # With its bridge gone, nobody withdraws it.
    bridge.kill()
    await asyncio.gather(call, asyncio.sleep(1.5), return_exceptions=True)
    worker.start(), bridge.start()
    await bridge.offers("write")
    assert not (await bridge.call("write", {"tag": "fresh"}))["isError"]
    assert [each["tag"] for each in rig.journal(event="start")] == ["fresh"]


@pytest.mark.parametrize(
    ("version", "replicas", "is_safe"),
    [
        ((2, 9, 9), 1, False),
        ((2, 9, 10), 1, True),
        ((2, 10, 21), 1, False),
        ((2, 10, 23), 1, True),
        ((2, 11, 1), 3, False),
        ((2, 11, 2), 3, True),
    ],
)
def test_brokers_that_cannot_keep_the_promises_are_known(version, replicas, is_safe):
    assert (unsafe_because(version, replicas) is None) == is_safe
