"""Inner calls under their parent, in the console."""

import pytest
from playwright.async_api import expect

from tests.rig.browser import console_of
from tests.rig.setups.orders import mend, value
from tests.rig.setups.steps import asking_two_deep, half_done, start


@pytest.fixture(scope="module")
async def bridge(module_rig):
    return await start(module_rig)


def tools_in(console, card):
    return console.main.get_by_label(card, exact=True).locator("a.name")


async def test_from_a_call_that_waits_to_its_approver_and_back(browser, console, bridge):
    calling, request = await asking_two_deep(bridge, "deep")
    await console.open("calls")
    await expect(tools_in(console, "Under way")).to_have_text(["attempt", "order", "bank_pay"])
    await expect(console.row(request["id"][-8:]).get_by_label("at depth 2")).to_be_visible()
    await console.row("Awaits a step").get_by_role("link").first.click()
    await console.shows("Call of attempt", "which waits for its inner call of bank_pay")
    await expect(tools_in(console, "Inner calls")).to_have_text(["order", "charge", "bank_pay"])
    await console.row("charge").get_by_role("link").first.click()
    await console.follow("a call of order")
    await console.shows("Call of order", "A step of a call of attempt")

    async with console_of(browser, bridge, "lead") as approver:
        await approver.open("approvals")
        await approver.shows("It is a step of order (call", "which is a step of attempt.")
        await approver.act("Approve")
    value(await calling)
    await expect(tools_in(console, "Inner calls")).to_have_text(["charge", "bank_pay", "mail"])


async def test_a_half_done_letter_and_its_replay(console, bridge, module_rig):
    call_id = await half_done(module_rig, bridge, "half", fault="harmless")
    await console.open("dead")
    await expect(console.row(call_id[-8:])).to_contain_text("Half done")
    await console.open(f"dead/{call_id}")
    await expect(tools_in(console, "Inner calls")).to_have_text(["charge", "ship"])
    await expect(console.main).not_to_contain_text("may have taken effect")
    mend(module_rig, "half", "ship")
    console.expected_errors.append("status of 404")  # The page asks for the letter that has gone.
    await console.act("Replay")
    await console.follow("See the new call", console.page)
    await expect(tools_in(console, "Inner calls of an earlier run")).to_have_text(
        ["charge", "ship"]
    )
    await expect(tools_in(console, "Inner calls")).to_have_text(["ship", "mail"])
