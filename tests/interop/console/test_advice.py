"""Advice leads to the console's own actions, and every search box matches alike."""

import re
from pathlib import Path

from playwright.async_api import expect

import toolbus.stores
import toolbus_bridge
from tests.rig.clients import bearer, http_client
from tests.rig.setups.console import actions
from toolbus.text.keywords import Keywords

NEEDS_A_TERMINAL = ("worker", "bridge", "doctor", "dev", "nats-config")
"""These start a process, or look at a machine."""


async def test_every_command_that_the_bridge_advises_has_a_place_in_the_console(console):
    folders = (Path(each.__file__).parent for each in (toolbus_bridge, toolbus.stores))
    source = "".join(path.read_text() for folder in folders for path in folder.rglob("*.py"))
    commands = {re.sub(r"\{.*?\}", "x", each) for each in re.findall(r"`(toolbus .+?)`", source)}
    find_lost = """async (commands) => {
      const { placeOf } = await import("./core/commands.js");
      return commands.filter((each) => !placeOf(each, "x"));
    }"""
    lost = await console.page.evaluate(find_lost, sorted(commands))
    assert "toolbus resume x" in commands
    assert [each for each in lost if each.split()[1] not in NEEDS_A_TERMINAL] == []


async def test_advice_opens_the_action_which_still_asks(console, bridge):
    async with http_client(base_url=bridge.base, headers=bearer("root")) as http:
        await http.post("/admin/tools/search/pause")
    await console.open("tools/search")
    notice = console.main.locator(".notice")
    await notice.get_by_role("link").click()
    await expect(notice).not_to_contain_text("toolbus")
    dialog = console.page.get_by_role("dialog")
    await expect(dialog).to_contain_text("Resume search?")
    assert ("root", "resume") not in await actions(bridge)
    await console.press("Resume", dialog)
    await console.reports("search runs again")

    await console.open("tools/search?do=resume")
    await console.reports("does not apply any more")


async def test_the_console_and_the_bridge_match_words_alike(console):
    row = ["git_Status", "Zoë", "019ca9450e00610563c7", None]
    found = ["", "STATUS", "git_*", " zoË  git ", "…610563c7", "*"]
    missed = ["git-status", "status ann", "statuszoë", "g.t"]
    match = """async ([row, typed]) => {
      const { keywords } = await import("./core/search.js");
      return typed.filter((each) => keywords(each)(...row));
    }"""
    assert await console.page.evaluate(match, [row, found + missed]) == found
    assert [each for each in found + missed if Keywords.of(each).match(*row)] == found
