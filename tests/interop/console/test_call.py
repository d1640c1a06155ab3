"""One call's page."""

from playwright.async_api import expect

from tests.rig import SCRIPTED_BUG, expect_traceback, info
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
    await console.reports("The call is cancelled. It had started, so it may have taken effect.")
    await expect(console.main.locator(".page-head .badge")).to_have_text("Cancelled")
    await console.shows("root cancelled it.", "slow was cancelled; it may have taken effect.")
    await console.open("calls?state=cancelled")
    await expect(console.row(task["taskId"][-8:]).locator(".badge")).to_have_text("Cancelled")


async def test_a_failure_shows_its_message_and_a_traceback_to_copy(console, bridge):
    expect_traceback(SCRIPTED_BUG)
    result = await bridge.call("flaky", {"tag": "broken", "script": {"flaky": ["bug"]}})
    await console.open(f"calls/{info(result)['id']}")
    await expect(console.main.get_by_text(SCRIPTED_BUG, exact=True)).to_be_visible()
    traceback = console.main.get_by_label("Traceback")
    await expect(traceback).to_be_hidden()
    await console.main.locator("summary").click()
    await expect(traceback).to_contain_text("raise RAISES[verb]")
    await console.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await console.press("Copy")
    await console.shows("Copied")
    copied = await console.page.evaluate("navigator.clipboard.readText()")
    assert copied.startswith("Traceback (most recent") and copied.endswith(f"\n{SCRIPTED_BUG}")
    await console.follow("See whether other calls fail alike")
    await expect(console.row(info(result)["id"][-8:])).to_contain_text("Failed")


async def test_a_server_that_is_down_shows_its_stderr(console, bridge, module_rig):
    marker = module_rig.folder / "disk.broken"
    server = module_rig.server("dying_server.py", str(marker), env={"CRM_KEY": "hush-hush"})
    worker = module_rig.worker(module_rig.write("mcp.json", {"mcpServers": {"disk": server}}))
    await bridge.offers("disk_save")
    marker.touch()
    result = await bridge.call("disk_save", {"word": "sesame"})
    for view in (f"calls/{info(result)['id']}", "tools/disk_save", "workers"):
        await console.open(view)
        await console.page.reload()
        stderr = console.main.get_by_label("The end of its server's stderr")
        await expect(stderr).to_contain_text("the disk is full for ***")
    await worker.stop()
