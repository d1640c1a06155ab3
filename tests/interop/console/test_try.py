"""Trying a tool."""

import re

import pytest
from playwright.async_api import expect

from tests.rig.browser import console_of


async def test_try_a_tool_with_its_form_or_with_json(console, bridge):
    await console.open("tools/order?tab=try")
    field = console.main.get_by_label
    await field("item").fill("tea")
    await field("count").fill("9007199254740993")
    await field("size").select_option(label="large")
    await field("gift").select_option(label="true")
    await field("notes").fill("[oops")
    await console.press("Call")
    await console.shows("notes is not valid JSON")
    await field("notes").fill('["a"]')
    await console.press("Call")
    await console.shows("('tea', 9007199254740993, 'large', True, ['a'])")
    (record,) = (await bridge.get("/admin/audit?tool=order")).json()["records"]
    assert record["caller"] == "root"

    await console.press("Edit as JSON")
    await expect(field("Arguments as JSON")).to_have_value(re.compile("9007199254740993"))
    await field("Arguments as JSON").fill('{"item": 5, "count": 1}')
    await console.press("Edit as a form")
    await console.shows("The form cannot hold this value of item")
    await console.press("Call")
    await console.shows("Validation")


async def test_trying_a_tool_that_is_not_read_only_asks_first(console):
    await console.open("tools/slow?tab=try")
    await console.main.get_by_label("tag").fill("by hand")
    await console.main.get_by_label("script").fill('{"slow": ["ok"]}')
    await console.act("Call")
    await console.shows("slow did by hand")


@pytest.fixture(scope="module")
async def media(bridge, module_rig):
    module_rig.worker("observed/media_tools.py")
    await bridge.offers("report", "unlock")


async def test_a_secret_is_sent_but_not_shown(console, media):
    await console.open("tools/unlock?tab=try")
    await console.main.get_by_label("door").fill("front")
    await console.main.get_by_label("code").fill("hunter2")
    await expect(console.main.get_by_label("code")).to_have_css("-webkit-text-security", "disc")
    await console.press("Call")
    dialog = console.page.get_by_role("dialog")
    await expect(dialog).to_contain_text('"code": "***"')
    await console.press("Call", dialog)
    await console.shows("front took 7 characters")


async def test_it_draws_every_kind_of_content(console, media):
    await console.open("tools/report?tab=try")
    await console.main.get_by_label("title").fill("sales")
    await console.press("Call")
    result = console.main.get_by_role("region", name="Result")
    await console.shows("Report on sales", "The browser cannot show this", "More figures")
    await expect(result.get_by_role("img")).to_have_js_property("naturalWidth", 240)
    await expect(result.locator("audio")).to_have_js_property("duration", 1)
    link = result.get_by_role("link", name="Open")
    await expect(link).to_have_attribute("href", "https://files.test/more")
    async with console.page.expect_download() as saving:
        await console.press("Save", result.locator(".block", has_text="application/zip"))
    saved = await saving.value
    assert (saved.suggested_filename, (await saved.path()).read_bytes()) == ("data.zip", b"\0\xff")
    assert await console.page.title() == "report · toolbus"


async def test_enter_sends_but_can_still_make_a_line(console):
    await console.open("tools/order?tab=try")
    field = console.main.get_by_label
    await field("count").fill("1")
    await field("item").focus()
    for key in ("a", "Shift+Enter", "b", "Enter"):
        await console.page.keyboard.press(key)
    await console.shows(r"('a\nb', 1, 'small', False, None)")
    await field("notes").focus()
    for key in ("[", "Enter", "]", "Control+Enter"):
        await console.page.keyboard.press(key)
    await console.shows(r"('a\nb', 1, 'small', False, [])")
    await expect(field("notes")).to_have_value("[\n]")


async def test_values_and_the_result_wait_for_whoever_typed_them(browser, bridge, module_rig):
    gate = module_rig.folder / "returned"
    async with console_of(browser, bridge, "root") as console:
        field = console.main.get_by_label
        await console.open("tools/slow?tab=try")
        await field("tag").fill("kept")
        await field("script").fill(f'{{"slow": ["until {gate}"]}}')
        await console.act("Call")
        await console.shows("The call is under way")
        await console.open("tools/search?tab=try")
        await console.shows("The tool's answer appears here")
        await expect(field("tag")).to_have_value("")
        gate.touch()
        await module_rig.noted(event="end", tag="kept")
        await console.page.go_back()
        await console.shows("slow did kept")
        await expect(field("tag")).to_have_value("kept")

        await console.press("Sign out", console.page)
        await console.sign_in("root")
        await console.shows("The tool's answer appears here")
        await expect(field("tag")).to_have_value("")
