"""Approvals in the console."""

import json

from playwright.async_api import expect

from tests.rig import error_kind, text
from tests.rig.browser import console_of
from tests.rig.setups.console import AGENT, actions


async def test_an_approver_sees_only_approvals_and_the_exact_arguments(browser, bridge):
    arguments = {"tag": "pay\u202egpj.exe\u200b\u00a0\U000e0041"}
    assert error_kind(await bridge.call("publish", arguments, headers=AGENT)) == "permission"

    async with console_of(browser, bridge, "lead") as console:
        await console.open("audit")
        await expect(console.page.get_by_label("Pages").get_by_role("link")).to_have_count(1)
        await console.shows("agent calls publish", "invisible characters")
        shown = await console.main.get_by_label("Arguments").inner_text()
        assert shown.isascii() and json.loads(shown) == arguments
        await console.act("Approve")
        await console.shows("No call waits for your approval")

    assert text(await bridge.call("publish", arguments, headers=AGENT)).startswith("publish did")
    assert ("lead", "approve") in await actions(bridge)


async def test_a_call_that_waits_for_approval_leads_to_it_and_can_be_denied(console, bridge):
    await bridge.call("publish", {"tag": "denied"}, headers=AGENT)
    await console.open("calls?state=waiting")
    await console.row("Approval").get_by_role("link").first.click()
    await console.follow("Review")
    await console.act("Deny")
    await console.shows("Denied")
    assert "denied by root" in text(await bridge.call("publish", {"tag": "denied"}, headers=AGENT))
