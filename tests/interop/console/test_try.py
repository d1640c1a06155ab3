"""Trying a tool."""

import re

from playwright.async_api import expect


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
