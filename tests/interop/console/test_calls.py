"""The list of calls."""

import re

from playwright.async_api import expect

from tests.rig.clients import TASKS, info


async def test_it_shows_the_calls_of_another_bridge_as_they_go(console, module_rig):
    other = await module_rig.bridge(token="root").offers("slow")
    await console.open("calls")
    gate = module_rig.folder / "elsewhere"
    task = await other.call("slow", {"tag": "far", "script": {"slow": [f"until {gate}"]}}, TASKS)
    row = console.row(task["taskId"][-8:])
    await expect(row).to_contain_text("Running")
    gate.touch()
    await expect(row).to_contain_text("Succeeded")
    await other.stop()


async def test_a_search_finds_live_and_finished_calls(console, bridge, module_rig):
    gate = module_rig.folder / "searched"
    live = await bridge.call("slow", {"tag": "t", "script": {"slow": [f"until {gate}"]}}, TASKS)
    failed = info(await bridge.call("search", {"tag": "t", "script": {"search": ["missing"]}}))
    await console.open("calls")
    rows = console.main.get_by_role("row").filter(has=console.page.get_by_role("link"))
    for typed, found in (
        (f"ROOT …{live['taskId'][-8:]}", live["taskId"]),
        ("such page sear*", failed["id"]),
    ):
        await console.page.get_by_label("Tool, caller, id or error").fill(typed)
        await expect(rows).to_have_text([re.compile(found[-8:])])
        await console.shows(f"Search: {typed}")
    gate.touch()
