"""For five staged faults, the console names the cause within two steps."""

import pytest
from playwright.async_api import expect

from tests.rig.browser import chromium, console_of
from tests.rig.setups import faults

CAUSES = {
    faults.NO_WORKER: ("No worker", "No worker serves invoice"),
    faults.THROTTLED: ("Throttled", "the shared rate limit maps of 6/h"),
    faults.CRASHING: ("Failing", "its server was lost"),
    faults.OPEN_BREAKER: ("Breaker open", "circuit breaker"),
    faults.FULL_QUEUE: ("Queue full", "its queue"),
}


@pytest.fixture(scope="module")
async def staged(module_rig):
    return await faults.stage_faults(module_rig)


@pytest.fixture(scope="module")
async def console(staged):
    async with chromium() as browser, console_of(browser, staged.bridge) as console:
        yield console


@pytest.mark.parametrize("tool", CAUSES)
async def test_the_first_screen_names_the_cause_and_two_steps_lead_to_a_call(console, staged, tool):
    health, cause = CAUSES[tool]
    await console.open()
    name = console.page.get_by_role("link", name=tool, exact=True)
    line = console.main.get_by_label("Right now").get_by_role("listitem").filter(has=name)
    await expect(line).to_contain_text(health)
    await expect(line).to_contain_text(cause, ignore_case=True)
    await expect(line).to_be_in_viewport()

    await console.follow(tool, line)
    await console.main.get_by_title(staged.calls[tool]).click()
    await console.shows(f"Call of {tool}")
    await expect(console.main.locator(".notice")).to_contain_text(cause)
    console.check()


async def test_the_overview_has_its_figures_and_alerts(console):
    await console.open()
    await console.shows("5 of 6 tools need attention", "Outcome unknown 3")
    alerts = console.main.get_by_label("Firing alerts")
    await expect(alerts).to_contain_text("weather is not being tried")
    reset = alerts.get_by_role("link", name="reset the breaker")
    await expect(reset).to_have_attribute("href", "#/tools/weather?do=reset-breaker")
    await expect(console.main.get_by_label("search: Healthy")).to_be_visible()
    await expect(console.main.get_by_label("Busiest tools")).to_contain_text(faults.CRASHING)


async def test_reset_a_breaker(console):
    await console.open(f"tools/{faults.OPEN_BREAKER}")
    await console.act("Reset breaker")
    await console.shows("Closed")
