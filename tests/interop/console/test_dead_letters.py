"""Dead letters in the console."""

import pytest
from playwright.async_api import expect

from tests.rig import SCRIPTED_BUG, error_kind, expect_traceback, info
from tests.rig.setups.console import AGENT, actions


async def test_find_a_failed_call_read_its_cause_and_replay_it(console, bridge, module_rig):
    gate = module_rig.folder / "mended"
    arguments = {"tag": "replayed", "script": {"flaky": [f"unless {gate}"]}}
    assert error_kind(await bridge.call("flaky", arguments, headers=AGENT)) == "transient"

    await console.go("Calls")
    await console.follow("Failed")
    await console.row("flaky").get_by_role("link").first.click()
    await console.shows("Call of flaky", "the database blinked", "Attempt 2", '"tag": "replayed"')
    gate.touch()
    await console.act("Replay")

    await console.reports("The replay of flaky succeeded")
    assert len(module_rig.journal(event="end", tag="replayed")) == 1
    await console.follow("See the new call", console.page)
    await console.shows("Succeeded")
    assert ("root", "replay") in await actions(bridge)


@pytest.mark.parametrize("page", ["calls", "dead"])
async def test_a_replay_that_may_repeat_an_effect_warns_first(console, bridge, module_rig, page):
    expect_traceback(SCRIPTED_BUG)
    arguments = {"tag": f"raised in {page}", "script": {"search": ["bug"]}}
    call = info(await bridge.call("search", arguments))
    await console.open(f"{page}/{call['id']}")
    console.expected_errors.append("status of 404")
    await console.press("Replay")
    dialog = console.page.get_by_role("dialog")
    await expect(dialog).to_contain_text("It may already have taken effect.")
    await console.press("Replay", dialog)
    await console.reports("The replay failed")
    assert len(module_rig.journal(tag=arguments["tag"])) == 2


async def test_drop_a_dead_letter(console, bridge):
    call = info(await bridge.call("flaky", {"tag": "lost", "script": {"flaky": ["transient"]}}))
    await console.open(f"dead/{call['id']}")
    # The refresh after an action may ask for the letter once more, as its page goes.
    console.expected_errors.append("status of 404")
    await console.act("Drop")
    await console.reports("The dead letter is dropped")
    assert (await bridge.get(f"/admin/dead/{call['id']}")).status_code == 404
