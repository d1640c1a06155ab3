"""The floods of test_small_disk.py at the size of a real small broker, on default settings."""

import asyncio

from tests.interop.test_upgrade import old  # noqa: F401
from tests.rig import info, wait_for
from tests.rig.setups.limited import limited_rig
from tests.rig.setups.small_disk import (
    LARGE,
    act,
    disk_alerts,
    flood,
    kinds,
    others_are_served,
    refused,
    small_bus,
)

BULKY = 4 * LARGE


async def test_delivered_results_pass_and_kept_ones_stop_only_their_tool(tmp_path, nats_server):
    async with small_bus(tmp_path, nats_server, disk="100MB") as (rig, bridge):
        assert kinds(await flood(bridge, 600, give=BULKY)) == {"ok": 600}
        await others_are_served(bridge)
        results = await flood(bridge, 300, tool="look", keyed=True, give=BULKY)
        assert 26 <= len(results) - len(refused(rig, results, "")) <= 36
        for tool in ("flood", "other"):
            assert kinds(await flood(bridge, 5, tool=tool)) == {"ok": 5}
        assert (await rig.run("status", "--url", bridge.base))[0] == 3


async def test_dead_letters_of_both_kinds(tmp_path, nats_server):
    async with small_bus(tmp_path, nats_server, disk="100MB") as (rig, bridge):
        results = await flood(bridge, 300, tool="look", take="x" * BULKY, end="safe")
        assert {each["tag"] for each in rig.journal()} == results.keys()
        results = await flood(bridge, 300, take="x" * BULKY, end="unknown")
        unknown = results.keys() - refused(rig, results, "dead letters")
        assert 10 <= len(unknown) <= 14
        listing = (await bridge.get("/admin/dead")).json()
        assert len(listing["dead_letters"]) == len(unknown) + 11
        assert listing["pushed_out"] == {"look": 300 - 11}
        await others_are_served(bridge)
        status, said, _ = await rig.run("status", "--url", bridge.base)
        assert status == 3 and "disk full" in said
        for tag in sorted(unknown)[:4]:
            dropped = await rig.run("dead", "drop", info(results[tag])["id"], "--url", bridge.base)
            assert dropped[0] == 0
        assert kinds(await flood(bridge, 5)) == {"ok": 5}


async def test_an_upgrade_on_a_broker_that_the_release_has_filled(tmp_path, nats_server, old):  # noqa: F811
    async with limited_rig(tmp_path, nats_server, "", "max_file_store: 100MB") as rig:
        worker = rig.worker("sizes/bulky_tools.py", env=old)
        bridge = await rig.bridge(env=old).offers("flood")
        calls = flood(bridge, 270, at_once=1, take="x" * BULKY, end="safe")
        flooding = asyncio.ensure_future(calls)
        await wait_for(lambda: flooding.done() or "disk is full" in worker.log, 90)
        flooding.cancel()  # The release leaves that call hanging.
        listing = (await bridge.get("/admin/dead?limit=1000")).json()
        letters = [each["id"] for each in listing["dead_letters"]]
        assert len(letters) > 240
        for process in (worker, bridge):
            process.kill()

        rig.worker("sizes/bulky_tools.py")
        bridge = await rig.bridge().offers("flood")
        alerts = await wait_for(lambda: disk_alerts(bridge))
        assert "dead letters" in str(alerts) and "The broker holds" in str(alerts)
        listing = (await bridge.get("/admin/dead?limit=1000")).json()
        assert [each["id"] for each in listing["dead_letters"]] == letters
        assert (await rig.run("dead", "drop", letters[0], "--url", bridge.base))[0] == 0
        for letter in letters[1:50]:
            await act(bridge, "DELETE", f"dead/{letter}")
        await others_are_served(bridge)
        listing = (await bridge.get("/admin/dead?limit=1000")).json()
        assert [each["id"] for each in listing["dead_letters"]] == letters[50:]
