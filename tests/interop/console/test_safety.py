"""Neither data nor another site can make the console do anything."""

import json
import re

import pytest
from playwright.async_api import expect

from tests.fixtures.observed.console_tools import MARKUP
from tests.rig import info, wait_for
from tests.rig.browser import console_of
from tests.rig.clients import modern
from tests.rig.services.site import Site
from tests.rig.setups.console import AGENT, actions


async def test_markup_stays_text(console, bridge):
    failed = await bridge.call("marked_up", {"text": MARKUP, "own": False})
    await bridge.call("publish", {"tag": MARKUP}, headers=AGENT)
    # No tool can be registered under such a name, but anyone can ask for one.
    console.expected_errors.append("status of 404")
    call = info(failed)["id"]
    tool = [f"tools/marked_up?tab={tab}" for tab in ("status", "policy", "schema", "try")]
    for view in (
        *(f"calls/{call}", "calls", f"dead/{call}", "dead", "approvals", "audit"),
        *("tools/" + MARKUP.replace("/", "%2F"), *tool),
    ):
        await console.open(view)
        await console.shows(re.compile(r'<img class=\\?"injected'))
        await expect(console.page.locator(".injected")).to_have_count(0)
    await console.press("Call")
    await expect(console.main.get_by_role("region", name="Result")).to_contain_text(MARKUP)
    await expect(console.page.locator(".injected")).to_have_count(0)


async def test_a_link_from_data_must_be_http(console):
    draw = """async (urls) => {
      const { ExternalLink } = await import("./parts/text.js");
      return urls.map((url) => ExternalLink({ url })?.props.href ?? null);
    }"""
    urls = ["https://traces.test/1", "javascript:alert(1)//http://", "data:text/html,x", "//x.test"]
    assert await console.page.evaluate(draw, urls) == [urls[0], None, None, None]


ELSEWHERE = """async ({ bridge, headers, body }) => {
  const pause = `${bridge}/admin/tools/search/pause`;
  const loaded = (element) => new Promise((done) => element.addEventListener("load", done));
  document.body.innerHTML = `<iframe name=out></iframe><iframe src="${bridge}/ui/"></iframe>
    <form method=post target=out action="${pause}"></form>`;
  const frames = [...document.querySelectorAll("iframe")].map(loaded);
  document.forms[0].submit();
  const tries = await Promise.allSettled([
    fetch(pause, { method: "POST", mode: "no-cors" }),
    fetch(pause, { method: "POST", mode: "no-cors", referrerPolicy: "no-referrer" }),
    fetch(pause, { mode: "no-cors" }),
    fetch(`${bridge}/mcp`, { method: "POST", mode: "no-cors", body }),
    fetch(`${bridge}/mcp`, { method: "POST", headers, body }),
    fetch(`${bridge}/admin/tools/search/limits`, { method: "PUT", body: '{"rate": "1/h"}' }),
    fetch(`${bridge}/admin/audit`),
  ]);
  await Promise.all(frames);
  return tries.filter(({ value }) => value && value.type !== "opaque").length;
}"""


@pytest.mark.parametrize(("host", "calls"), [("elsewhere.localhost", 0), ("127.0.0.1", 1)])
async def test_a_page_from_another_origin_can_trigger_no_action(browser, rig, host, calls):
    """The bridge is open, so that nothing but the origin stands in the way.

    A page on loopback may be an MCP client, and no more than that.
    """
    rig.worker("scripted.py", env={"TOOLS": "search"})
    bridge = await rig.bridge().offers("search")
    headers, body = modern("tools/call", {"name": "search", "arguments": {"tag": "elsewhere"}})
    given = {"bridge": bridge.base, "headers": headers, "body": json.dumps(body)}
    with Site() as site:
        async with console_of(browser, bridge) as console:
            await console.shows("Nothing needs attention")
            other = await console.page.context.new_page()
            await other.goto(site.page("/", "<p>Another site</p>").replace("127.0.0.1", host))
            assert await other.evaluate(ELSEWHERE, given) == calls
            assert not any("/ui" in frame.url for frame in other.frames)

    async def was_refused():
        records = (await bridge.get("/admin/audit?kind=turned_away")).json()["records"]
        return any("another origin" in each["message"] for each in records)

    if calls:  # Any other page is refused before its request has a caller to record.
        await wait_for(was_refused)
    assert (await bridge.get("/admin/controls")).json() == {"controls": []}
    assert (await actions(bridge), len(rig.journal(event="start"))) == ([], calls)
