"""One call's page."""

from playwright.async_api import expect

from tests.rig import info
from tests.rig.clients import TASKS
from tests.rig.setups.console import actions


async def test_a_timeline_has_fallbacks_a_trace_and_masked_secrets(console, bridge):
    script = {"primary": ["transient"], "password": ["hunter2"]}
    trace = "5" * 32
    meta = {"traceparent": f"00-{trace}-{'1' * 16}-01"}
    result = await bridge.call("primary", {"tag": "handed", "script": script}, meta)
    await console.page.keyboard.press("/")
    await console.page.keyboard.type(info(result)["id"])
    await console.page.keyboard.press("Enter")
    await console.shows("so spare took over", "spare answered", '"password": "***"')
    link = console.main.get_by_role("link", name="Open trace")
    await expect(link).to_have_attribute("href", f"https://traces.test/{trace}")


async def test_cancel_a_call_but_only_after_a_yes(console, bridge, module_rig):
    task = await bridge.call("slow", {"tag": "stuck", "script": {"slow": ["sleep 50"]}}, TASKS)
    await console.open(f"calls/{task['taskId']}")
    await console.press("Cancel call")
    await console.page.keyboard.press("Enter")  # The focus starts on "Go back".
    await console.press("Cancel call")
    await console.page.keyboard.press("Escape")
    assert ("root", "cancel") not in await actions(bridge)
    await console.act("Cancel call")
    await module_rig.noted(event="stopped", tag="stuck")
