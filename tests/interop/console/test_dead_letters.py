"""Dead letters in the console."""

import pytest
from playwright.async_api import expect

from tests.rig import SCRIPTED_BUG, error_kind, expect_traceback, info, wait_for
from tests.rig.clients import http_client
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
    await expect(console.main.get_by_role("heading", level=1)).to_have_text("Dead letters")
    await console.open(f"dead/{call['id']}")
    await console.shows("There is no such dead letter", "see the other letters")


async def letters(bridge, tool, tag, step="transient", count=1):
    ids = []
    for number in range(count):
        result = await bridge.call(tool, {"tag": f"{tag} {number}", "script": {tool: [step]}})
        ids.append(info(result)["id"])
        await bridge.call(tool, {"tag": "keeps its breaker closed"})
    return ids


async def control(bridge, tool, action):
    async with http_client(headers=bridge.headers) as http:
        (await http.post(f"{bridge.base}/admin/tools/{tool}/{action}")).raise_for_status()


def panel(console):
    return console.main.get_by_role("region", name="Bulk action")


async def answer(console, label, **fields):
    dialog = console.page.get_by_role("dialog")
    for name, value in fields.items():
        await dialog.locator(f"[name={name}]").fill(value)
    await console.press(label, dialog)


async def test_dropping_a_letter_stops_its_replay_that_waits(console, bridge, module_rig):
    (call_id,) = await letters(bridge, "flaky", "regretted")
    await control(bridge, "flaky", "pause")
    console.expected_errors.append("status of 404")
    await console.open(f"dead/{call_id}?do=replay")
    await answer(console, "Replay")
    await console.shows("Replay waiting")
    await console.open("dead?find=regretted")
    await expect(console.row("regretted")).to_contain_text("Replay waiting")
    await console.act("Drop", console.row("regretted"))
    await console.reports("its replay is stopped")
    await console.reports("The replay of flaky was stopped, because its dead letter was dropped.")
    await console.shows("No dead letter")

    await control(bridge, "flaky", "resume")
    await bridge.call("flaky", {"tag": "behind it in the queue"})
    assert len(module_rig.journal(tag="regretted 0", event="start")) == 2


async def test_replay_all_that_match_but_those_in_doubt(console, bridge, module_rig):
    await letters(bridge, "flaky", "batch", "unless fixed", count=3)
    await letters(bridge, "search", "batch in doubt", "unless fixed")
    await letters(bridge, "flaky", "unrelated", "unless fixed")
    module_rig.write("fixed", "")
    total = (await bridge.get("/admin/dead/count")).json()["total"]
    await console.go("Dead letters")
    await console.main.get_by_role("searchbox").fill("BATCH")
    await console.shows(f"4 of {total} shown", '"tag": "batch 2"')
    await expect(console.row("in doubt")).to_contain_text("May have taken effect")
    await expect(console.page.get_by_label("Pages")).to_contain_text(f"Dead letters{total}")

    await console.press("Replay all 4")
    dialog = console.page.get_by_role("dialog")
    await expect(dialog).to_contain_text("1 of them may have taken effect")
    await letters(bridge, "flaky", "batch that came later")
    await answer(console, "Replay")
    await console.shows("Replayed 3 of 4 dead letters", "1 skipped", "was not included")
    ended = {each["tag"] for each in module_rig.journal(event="end")}
    assert {each for each in ended if "batch" in each} == {"batch 0", "batch 1", "batch 2"}
    assert "unrelated 0" not in ended

    await console.row("in doubt").get_by_role("checkbox").check()
    await console.press("Drop 1 ticked")
    await dialog.get_by_label("Include them").check()
    await answer(console, "Drop")
    await console.shows("Dropped 1 of 1 dead letter", "Replay all 1")
    assert (await actions(bridge))[:4] == [("root", "drop"), *[("root", "replay")] * 3]


async def test_a_run_stays_in_sight_on_other_pages_and_can_be_stopped(console, bridge):
    await letters(bridge, "flaky", "leisurely", count=3)
    await console.open("dead?find=leisurely")
    await console.press("Drop all 3")
    await answer(console, "Drop", rate="0.01")
    await console.go("Workers")
    await expect(panel(console)).to_contain_text("Dropping dead letters: 1 of 3")
    await console.press("Stop", panel(console))
    await console.shows("Dropped 1 of 3", "2 skipped", "You have stopped it")
    assert (await bridge.get("/admin/dead?find=leisurely")).json()["matching"] == 2


async def test_a_run_gives_up_on_a_tool_that_still_fails(console, bridge):
    await letters(bridge, "flaky", "hopeless", count=7)
    await console.open("dead?find=hopeless")
    await console.press("Replay all 7")
    await answer(console, "Replay", concurrency="1", rate="100")
    await console.shows("Replayed 0 of 7", "5 failed again", "2 skipped", "flaky still fails")
    await panel(console).get_by_role("link").first.click()
    await console.shows("Call of flaky")
    assert (await bridge.get("/admin/dead?find=hopeless")).json()["matching"] == 7
    await control(bridge, "flaky", "reset-breaker")


async def test_a_cancelled_write_whose_tool_is_then_forgotten(console, bridge, module_rig):
    worker = module_rig.worker("scripted.py", env={"TOOLS": "retired"})
    await bridge.offers("retired")
    call = bridge.begin("retired", {"tag": "cut short", "script": {"retired": ["sleep 60"]}})
    await module_rig.noted(tag="cut short", event="start")
    (live,) = (await bridge.get("/admin/calls?tool=retired")).json()["live"]
    await letters(bridge, "retired", "harmless", "harmless")
    async with http_client(base_url=f"{bridge.base}/admin/", headers=bridge.headers) as http:
        await http.post(f"calls/{live['id']}/cancel")
        await call
        await console.open("audit?kind=call&find=retired+cancelled")
        badges = console.main.locator("tbody .badge")
        await expect(badges).to_have_text(["Cancelled", "Outcome unknown"])
        await worker.stop()

        async def is_forgotten():
            return (await http.delete("tools/retired")).is_success

        await wait_for(is_forgotten)

    await console.open("dead?tool=retired")
    await expect(console.row("cut short").locator(".badge")).to_have_text(
        ["Cancelled", "Outcome unknown", "Its tool is gone", "May have taken effect"]
    )
    await console.shows("All 2", "Safe to replay 0")
    await expect(console.main.locator("a.name")).to_have_count(0)
    await expect(console.main.get_by_role("button", name="Replay")).to_have_count(0)
    await console.open("dead?tool=retired&needs_force=false")
    await console.shows("No dead letter to show")
    await console.open(f"dead/{live['id']}")
    await console.shows("Cancelled", "It cannot be replayed, since its tool is gone.")


async def test_a_drop_that_comes_too_late_is_done_and_says_so(console, bridge, module_rig):
    doomed = await module_rig.bridge(token="root").offers("flaky")
    arguments = {"tag": "overtaken", "script": {"flaky": ["until overtaken"]}}
    call_id = info(await bridge.call("flaky", arguments, {"toolbus/deadline-seconds": 1}))["id"]
    before = len(module_rig.journal(tag="overtaken", event="start"))
    module_rig.start("dead", "replay", call_id, "--url", doomed.base, "--token", "root")
    await module_rig.noted(before + 1, tag="overtaken", event="start")
    doomed.kill()
    module_rig.write("overtaken", "")
    await console.open("dead?find=overtaken")
    await console.shows("Replay has ended")
    await console.press("Drop all 1")
    await answer(console, "Drop")
    await console.shows("Dropped 1 of 1", "1 dropped too late")
