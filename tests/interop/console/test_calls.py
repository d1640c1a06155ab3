"""The list of calls."""

from playwright.async_api import expect

from tests.rig.clients import TASKS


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
