"""The overview's figures and charts, and the page of callers."""

import re

import pytest
from playwright.async_api import expect

from tests.rig.clients import TASKS, bearer, http_client
from tests.rig.setups.figures import KEY, doing, start, store_as_an_older_bridge


@pytest.fixture(scope="module")
async def bridge(module_rig):
    return await start(module_rig)


def figure(console, label):
    return console.main.locator(".figure").filter(has_text=label).locator("dd")


async def test_a_period_that_nobody_recorded_is_not_drawn_as_a_quiet_one(console):
    await console.shows("No bridge recorded")
    for label in ("Success rate", "Errors", "On newest version"):
        await expect(figure(console, label)).to_have_text(re.compile(r"^\W+no calls recorded"))
    failures = console.main.get_by_role("figure").filter(has_text="Failures")
    await expect(failures.locator(".gaps")).to_be_visible()
    await failures.get_by_role("img").focus()
    for key in ("Home", "ArrowRight"):
        await console.page.keyboard.press(key)
    await expect(failures).to_contain_text("not recorded")
    await expect(failures.locator(".legend")).not_to_contain_text(re.compile(r"\b0\b"))


async def test_cancelled_calls_and_repeats_are_shown_apart(console, bridge):
    for _ in range(2):
        await bridge.call("pay", doing("pay", "ok"), {KEY: "once"}, bearer("ada"))
    task = await bridge.call("single", doing("single", "sleep 60"), TASKS, bearer("ada"))
    async with http_client(headers=bridge.headers, base_url=bridge.base) as http:
        (await http.post(f"/admin/calls/{task['taskId']}/cancel")).raise_for_status()
    await console.page.reload()
    await expect(figure(console, "Success rate")).to_have_text("100%of 1 call, besides 1 cancelled")
    await console.shows("Repeats recognised 1")
    await expect(console.main.locator("path.cancelled")).to_be_visible()
    await expect(console.main.locator("path.failures")).to_have_attribute("d", "")
    await console.follow("Cancelled 1")
    await expect(console.row(task["taskId"][-8:])).to_be_visible()


async def test_callers_have_their_terms_and_lead_to_their_calls(console, bridge):
    await bridge.call("spend", {"amount": 25}, headers=bearer("nightly"))
    await bridge.call("spend", {"amount": 1}, headers=bearer("nightly"))
    await console.go("Callers")
    await expect(console.row("ada")).to_contain_text("Share 3, high")
    await expect(console.row("ada")).to_contain_text("Results up to 1.0 MiB")
    await expect(console.row("idle")).to_contain_text("20.00 left")
    for text in ("10/s, burst 5", "25.00 of 20.00 used", "Calls are refused, renews"):
        await expect(console.row("nightly")).to_contain_text(text)
    await console.main.get_by_role("searchbox").fill("BATCH night")
    await console.shows("1 of 4 shown")
    await console.follow("nightly")
    await expect(console.row("spend")).to_contain_text("Rate limit")
    await console.page.go_back()
    await console.follow("Audit")
    await expect(console.page).to_have_url(re.compile(r"#/audit\?caller=nightly$"))


async def test_rough_figures_are_marked_and_the_others_lead_nowhere(console, module_rig):
    await store_as_an_older_bridge(module_rig, "(other)", "(other)", age=0)
    await console.page.reload()
    await console.shows("These figures are partial", "~p95")
    await expect(console.row("All others")).to_contain_text("~11 ms")
    await expect(console.row("All others").get_by_role("link")).to_have_count(0)
    await console.go("Callers")
    await expect(console.row("All others")).to_contain_text("Unknown")
    await expect(console.row("All others").get_by_role("link")).to_have_count(0)
