"""Every worker is gone, or one call keeps killing them."""

import asyncio

from tests.rig import error_kind, info, text


async def test_the_bridge_ends_a_claimed_call_when_no_worker_is_left(rig):
    worker = rig.worker("scripted.py", env={"TOOLS": "write"})
    bridge = await rig.bridge().offers("write")
    result = await bridge.call("write", {"tag": "t", "script": {"write": ["die"]}})
    assert error_kind(result) == "outcome_unknown" and "lost its worker" in text(result)
    worker.start()
    await bridge.sees_workers(1)
    assert not (await bridge.call("write", {"tag": "next"}))["isError"]
    assert len(rig.journal(tag="t")) == 1


async def test_a_call_that_kills_its_workers_becomes_a_dead_letter_and_its_neighbours_do_not(rig):
    rig.config("[tools.read]\nidempotent = true")
    worker = rig.worker("scripted.py", env={"TOOLS": "read"})
    bridge = await rig.bridge().offers("read")
    script = {"read": ["until go", "sleep 0.5"]}
    innocent = [bridge.begin("read", {"tag": "innocent", "script": script}) for _ in range(3)]
    await rig.noted(3)
    deadly = bridge.begin("read", {"tag": "deadly", "script": {"read": ["die"]}})
    while not deadly.done():
        if not worker.is_running:
            worker.start()
        await asyncio.wait([deadly], timeout=0.05)

    assert error_kind(await deadly) == "failed" and len(rig.journal(tag="deadly")) == 3
    assert [text(await call) for call in innocent] == ["read did innocent"] * 3
    letters = (await bridge.get("/admin/dead")).json()["dead_letters"]
    assert [each["id"] for each in letters] == [info(await deadly)["id"]]
