"""The overview is never green during an outage, and the list of tools says what it hides."""

import re

from playwright.async_api import expect

from tests.rig import error_kind
from tests.rig.browser import console_of
from tests.rig.setups.limited import limited_rig
from tests.rig.setups.outages import (
    MANY,
    NEIGHBOUR,
    TWO_ACCOUNTS,
    fill_broker,
    lists_only,
    sixteen_tools,
)


async def is_judged(console, level, headline):
    card = console.main.get_by_label("Right now")
    await expect(card.get_by_role("heading")).to_have_text(headline)
    await expect(card).to_have_class(re.compile(rf"\b{level}\b"))
    return card


async def test_a_lost_workers_tools_keep_it_red_until_they_are_forgotten(browser, rig):
    bridge, worker, name = await sixteen_tools(rig)
    async with console_of(browser, bridge) as console:
        await is_judged(console, "ok", "Nothing needs attention")
        worker.kill()
        await lists_only(bridge, "search")
        await console.page.reload()
        card = await is_judged(console, "error", "15 of 16 tools need attention")
        await expect(card.get_by_role("listitem")).to_have_count(1)
        await expect(card).to_contain_text(f"{name}, went silent")
        await expect(card.get_by_role("listitem").get_by_role("link")).to_have_text(MANY)

        await console.go("Tools")
        await console.main.get_by_role("searchbox").fill("WORKER crm_1")
        await console.shows("5 of 16 shown")
        await expect(console.row("crm_10").get_by_role("link", name="forget it")).to_be_visible()

        await console.go("Overview")
        await console.act("Forget these tools")
        await console.reports("Forgot 15 tools.")
        await is_judged(console, "ok", "Nothing needs attention")


async def test_a_full_broker_turns_it_red(browser, tmp_path):
    async with limited_rig(tmp_path, "nats-server", TWO_ACCOUNTS, "max_file_store: 8MB") as rig:
        rig.worker("scripted.py", env={"TOOLS": "write"})
        bridge = await rig.bridge().offers("write")
        async with console_of(browser, bridge) as console:
            await is_judged(console, "ok", "Nothing needs attention")
            await fill_broker(rig, **NEIGHBOUR)
            assert error_kind(await bridge.call("write", {"tag": "t"})) == "unavailable"
            card = await is_judged(console, "error", "The broker has reached a limit")
            await expect(card).to_contain_text("no room under its max_file_store")
            await expect(card).to_contain_text("The bus refused 1 call")


async def test_what_cannot_be_read_is_not_green(browser, rig):
    rig.worker("scripted.py", env={"TOOLS": "search"})
    bridge = await rig.bridge().offers("search")
    async with console_of(browser, bridge) as console:
        console.expected_errors += ["net::ERR_"]
        await is_judged(console, "ok", "Nothing needs attention")
        await console.page.route("**/admin/overview*", lambda route: route.abort())
        await is_judged(console, "warning", "Part of the bus cannot be seen")
        bridge.kill()
        await is_judged(console, "warning", "The state of the bus is not known")
        await expect(console.main.get_by_label("search: Unknown")).to_be_visible()
