"""A worker dies or freezes in mid-call."""

import asyncio

from tests.rig import as_repeat, error_kind, info, text

TOOLS = {"TOOLS": "read write"}
CONFIG = "[tools.read]\nidempotent = true\n"


def held(tool, tag):
    return tool, {"tag": tag, "script": {tool: ["until go"]}}


async def test_after_a_kill_each_call_ends_as_its_tool_allows(rig):
    rig.config(CONFIG + "[tools.paced]\nrate = '1/4s'")
    tools = {"TOOLS": "read write paced"}
    doomed = rig.worker("scripted.py", env=tools)
    bridge = await rig.bridge().offers("read")
    read, write = bridge.begin(*held("read", "r")), bridge.begin(*held("write", "w"))
    keyed = bridge.begin(*held("read", "k"), {"toolbus/idempotency-key": "k"})
    await rig.noted(3, event="start")
    await bridge.call("paced", {"tag": "first"})
    unclaimed = bridge.begin("paced", {"tag": "waiting for its turn"})
    heir = rig.worker("scripted.py", env=tools)
    await asyncio.sleep(0.3)
    doomed.kill()
    rig.write("go", "")

    assert (text(await read), text(await keyed)) == ("read did r", "read did k")
    assert not (await unclaimed)["isError"]
    assert error_kind(await write) == "outcome_unknown"
    assert [each["pid"] for each in rig.journal(tag="r", event="start")] == [doomed.pid, heir.pid]
    assert len(rig.journal(tag="w")) == 1
    letter = (await bridge.get(f"/admin/dead/{info(await write)['id']}")).json()
    assert letter["attempts"][0]["reason"] == "lost its worker"


async def test_a_frozen_worker_that_wakes_up_does_no_harm(rig):
    rig.config(CONFIG)
    sleeper = rig.worker("scripted.py", env=TOOLS)
    bridge = await rig.bridge().offers("write")
    key = {"toolbus/idempotency-key": "k"}
    running = bridge.begin(*held("write", "running"), key)
    await rig.noted(tag="running")
    sleeper.freeze()
    # Its pull is still open, so this call is delivered to it.
    delivered = bridge.begin("write", {"tag": "delivered"})
    rig.worker("scripted.py", env=TOOLS)
    assert text(await delivered) == "write did delivered"
    assert error_kind(await running) == "outcome_unknown"

    sleeper.thaw()
    await rig.noted(tag="running", event="stopped")
    assert await sleeper.stop() == 0
    assert await bridge.call(*held("write", "running"), key) == as_repeat(await running)
    assert [each["tag"] for each in rig.journal(event="start")] == ["running", "delivered"]
