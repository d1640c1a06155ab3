"""Heartbeat history with real silences, which take their time."""

import asyncio

from tests.rig import wait_for


async def test_a_frozen_worker_has_a_gap_and_an_absent_broker_gives_it_none(lone_rig):
    rig = lone_rig
    worker = rig.worker("scripted.py", env={"TOOLS": "search"})
    bridge = await rig.bridge().offers("search")
    await bridge.call("search", {"tag": "before"})

    async def missed():
        lines = (await bridge.get("/metrics")).text.splitlines()
        (line,) = (each for each in lines if each.startswith("toolbus_missed_heartbeats_total"))
        return float(line.split()[1])

    async def history():
        return (await bridge.get("/admin/heartbeats?window=10m")).json()

    async def has_returned(times):
        await bridge.sees_workers(1)
        return len((await history())["workers"][0]["present"]) == times + 1

    rig.broker.kill()
    await asyncio.sleep(8)
    assert "toolbus_broker_connected 0" in (await bridge.get("/metrics")).text
    rig.broker.start()
    await wait_for(lambda: has_returned(1))
    seen = await history()
    assert (seen["workers"][0]["gaps"], await missed()) == ([], 0)
    assert seen["unwatched"][-1]["seconds"] >= 8

    worker.freeze()
    await bridge.sees_workers(0)
    assert (await history())["workers"][0]["state"] == "lost"
    worker.thaw()
    await wait_for(lambda: has_returned(2))
    assert await missed() >= 2

    await bridge.stop()
    bridge = await rig.bridge().offers("search")
    (only,) = (await history())["workers"]
    (gap,) = only["gaps"]
    assert only["state"] == "present" and gap["seconds"] > 5
    # A watch begins and ends with a bridge's own beats, which can cut a little off the silence.
    assert only["present"][1]["end"] <= gap["start"] < gap["end"] <= only["present"][2]["start"]
    assert (await bridge.get("/admin/overview")).json()["health"]["calls"] == 1
