"""An operator uses the console in a real Chromium, against a live bus."""

import json
import re

import pytest
from playwright.async_api import expect

from tests.fixtures.observed.console_tools import MARKUP
from tests.rig import SCRIPTED_BUG, error_kind, expect_traceback, info, text, wait_for
from tests.rig.browser import chromium, console_of
from tests.rig.clients import TASKS, bearer, modern
from tests.rig.services.site import Site

CONFIG = """
[bridge]
task_after = "0.2s"
trace_url = "https://traces.test/{trace_id}"
[approval]
by = ["operator", "lead"]
[tools]
flaky = { retries = 1, backoff = "10ms", idempotent = true }
primary = { retries = 0, idempotent = true, fallback = ["spare"] }
publish = { risk = 3 }
metered = { limit = "quota" }
[limits.quota]
rate = "100/s"
[roles]
agent = { tools = ["*"], max_risk = 3 }
lead = {}
[callers]
root = { tokens = ["root"], roles = ["operator"] }
agent = { tokens = ["agent"], roles = ["agent"] }
lead = { tokens = ["lead"], roles = ["lead"] }
"""
LONG_NAME = "github_enterprise_list_the_review_comments_of_a_pull_request"
SCRIPTED = ["flaky", "primary", "spare", "publish", "search", "slow", "paced", "metered", LONG_NAME]
AGENT = bearer("agent")
PAGES = ["", "tools", "calls", "workers", "approvals", "dead", "audit"]


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("scripted.py", env={"TOOLS": " ".join(SCRIPTED)})
    module_rig.worker("observed/console_tools.py")
    return await module_rig.bridge(token="root").offers(*SCRIPTED, "order", "marked_up")


@pytest.fixture
async def console(browser, bridge):
    async with console_of(browser, bridge, "root") as console:
        yield console


async def actions(bridge):
    records = (await bridge.get("/admin/audit?kind=action")).json()["records"]
    return [(each["caller"], each["action"]) for each in records]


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


async def test_a_timeline_has_fallbacks_a_trace_and_masked_secrets(console, bridge):
    script = {"primary": ["transient"], "password": ["hunter2"]}
    trace = "5" * 32
    meta = {"traceparent": f"00-{trace}-{'1' * 16}-01"}
    result = await bridge.call("primary", {"tag": "handed", "script": script}, meta)
    await console.page.keyboard.press("/")
    await console.page.keyboard.type(info(result)["id"])
    await console.page.keyboard.press("Enter")
    await console.shows("so spare took over", "spare answered", '"password": "***"')
    link = console.main.get_by_role("link", name="Open trace")
    await expect(link).to_have_attribute("href", f"https://traces.test/{trace}")


async def test_the_tail_of_an_id_leads_to_its_call_and_the_whole_id(console, bridge):
    call_id = info(await bridge.call("spare", {"tag": "tail"}))["id"]
    await console.open("calls?tool=spare")
    shown = await console.row(call_id[-8:]).get_by_role("link").first.inner_text()
    await console.page.keyboard.press("/")
    await console.page.get_by_role("combobox", name="Jump to").fill(shown)
    await console.page.keyboard.press("Enter")
    await console.shows("Call of spare", call_id)


async def test_it_shows_the_calls_of_another_bridge_as_they_go(console, module_rig):
    other = await module_rig.bridge(token="root").offers("slow")
    await console.open("calls")
    gate = module_rig.folder / "elsewhere"
    task = await other.call("slow", {"tag": "far", "script": {"slow": [f"until {gate}"]}}, TASKS)
    row = console.row(task["taskId"][-8:])
    await expect(row).to_contain_text("Running")
    gate.touch()
    await expect(row).to_contain_text("Succeeded")
    await other.stop()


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


async def test_pause_and_resume_a_tool_by_keyboard_alone(console, bridge, module_rig):
    keys = console.page.keyboard
    await console.shows("Tool health")
    await keys.press("Control+k")
    await keys.type("sear")
    await keys.press("Enter")
    await console.shows("Breaker")
    for key in ("Tab", "Tab", "Enter", "Shift+Tab", *"Upgrade", "Tab", "Tab", "Enter"):
        await keys.press(key)
    await console.reports("search is paused")
    await expect(console.main.get_by_role("button", name="Resume")).to_be_focused()

    task = await bridge.call("search", {"tag": "held"}, TASKS)
    await expect(console.row(task["taskId"][-8:])).to_contain_text("Paused")
    await console.shows("Upgrade")
    assert not module_rig.journal(tag="held")
    await keys.press("Enter")
    await module_rig.noted(event="end", tag="held")
    assert {("root", "pause"), ("root", "resume")} <= set(await actions(bridge))


async def test_forget_a_tool_once_its_worker_has_gone(console, bridge, module_rig):
    worker = module_rig.worker("scripted.py", env={"TOOLS": "obsolete"})
    await bridge.offers("obsolete")
    await console.open("tools/obsolete")
    await console.shows("Breaker")
    await expect(console.main.get_by_role("button", name="Forget")).to_have_count(0)
    await worker.stop()
    # The refresh after an action may ask for the tool once more, as its page goes.
    console.expected_errors.append("status of 404")
    await console.act("Forget")
    await console.reports("obsolete is forgotten")
    await expect(console.row("flaky")).to_be_visible()
    await expect(console.row("obsolete")).to_have_count(0)
    assert ("root", "forget") in await actions(bridge)


async def test_cancel_a_call_but_only_after_a_yes(console, bridge, module_rig):
    task = await bridge.call("slow", {"tag": "stuck", "script": {"slow": ["sleep 50"]}}, TASKS)
    await console.open(f"calls/{task['taskId']}")
    await console.press("Cancel call")
    await console.page.keyboard.press("Enter")  # The focus starts on "Go back".
    await console.press("Cancel call")
    await console.page.keyboard.press("Escape")
    assert ("root", "cancel") not in await actions(bridge)
    await console.act("Cancel call")
    await module_rig.noted(event="stopped", tag="stuck")


async def test_change_a_limit_and_see_where_each_value_came_from(console):
    await console.open("tools/flaky?tab=policy")
    await expect(console.row("retries")).to_contain_text("[tools.flaky]")
    await console.open("tools/paced?tab=policy")
    await console.main.get_by_label("Rate").fill("fast")
    console.expected_errors.append("status of 400")
    await console.act("Change limits")
    await console.reports("rate must be")
    await console.main.get_by_label("Rate").fill("7/min")
    await console.main.get_by_label("Concurrency").fill("3")
    await console.act("Change limits")
    await expect(console.row("7/min")).to_contain_text("root")
    await expect(console.row("concurrency")).to_contain_text("3")
    await console.act("Restore")
    await expect(console.row("concurrency")).to_contain_text("default")


async def test_change_a_limit_that_tools_share(console, bridge):
    await console.open("tools/metered?tab=policy")
    shared = console.main.get_by_label("The shared limit quota")
    await shared.get_by_label("Rate").fill("9/min")
    await console.act("Change limits", shared)
    await console.reports("The new limits hold for every tool under quota")
    await expect(console.row("limit.rate")).to_contain_text("9/min")
    assert "9/min" in (await bridge.get("/admin/controls")).text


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


async def test_the_token_is_kept_for_the_tab_and_sent_only_as_a_header(browser, bridge):
    async with console_of(browser, bridge) as console:
        page = console.page
        for token, reason in (("wrong", "not valid"), ("agent", "needs an operator's role")):
            await console.sign_in(token)
            await console.shows(reason)
        await console.sign_in("root")
        await console.shows("Overview")
        await page.reload()
        await console.shows("Tool health")
        assert await page.context.storage_state() == {"cookies": [], "origins": []}
        asked = [each for each in console.requests if "/admin/" in each.url]
        assert {each.headers["authorization"] for each in asked} == {"Bearer root"}
        assert not any("root" in each.url for each in console.requests)
        await console.press("Sign out", page)
        await page.reload()
        await console.shows("Sign in")


async def test_new_data_takes_no_focus_text_selection_or_scroll(console, bridge):
    page = console.page
    await page.set_viewport_size({"width": 1200, "height": 300})
    await bridge.call("spare", {"tag": "first"})
    await console.open("calls")
    box = console.main.get_by_label("Tool, or")
    await box.press_sequentially("spar*")
    await expect(page).to_have_url(re.compile(r"tool=spar\*"))
    await page.evaluate("scrollTo(0, 40)")
    await console.shows(info(await bridge.call("spare", {"tag": "second"}))["id"][-8:])
    await expect(box).to_be_focused()
    await expect(box).to_have_value("spar*")
    assert await page.evaluate("scrollY") == 40

    await console.row("Succeeded").get_by_text("root").dblclick()
    await expect(page.get_by_role("button", name="Held to copy")).to_be_attached()
    assert await page.evaluate("getSelection().toString().trim()") == "root"


async def test_a_hidden_tab_asks_nothing(browser, bridge):
    hide = """(hidden) => {
      Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }"""
    async with console_of(browser, bridge, "root") as console:
        await console.page.clock.install()
        await console.page.reload()
        await console.shows("Tool health")
        await console.page.evaluate(hide, True)
        console.requests.clear()
        await console.page.clock.run_for(60_000)
        assert console.requests == []
        async with console.page.expect_request("**/admin/tools"):
            await console.page.evaluate(hide, False)


@pytest.mark.parametrize("scheme", ["light", "dark"])
async def test_every_page_fits_a_phone(browser, bridge, scheme):
    options = {"viewport": {"width": 375, "height": 700}, "color_scheme": scheme}
    async with console_of(browser, bridge, "root", **options) as console:
        await expect(console.page.locator("html")).to_have_css("color-scheme", scheme)
        for view in (*PAGES, "tools/order", "tools/order?tab=policy", "tools/order?tab=schema"):
            await console.open(view)
            await expect(console.main.locator(".card").first).to_be_visible()
            await expect(console.main.get_by_label("Loading")).to_have_count(0)
            assert await console.page.evaluate("document.documentElement.scrollWidth") == 375, view


async def test_a_long_name_pushes_no_column_off_a_laptop(console, bridge):
    expect_traceback(SCRIPTED_BUG)
    await bridge.call(LONG_NAME, {"tag": "long", "script": {LONG_NAME: ["bug"]}}, headers=AGENT)
    hidden = "(tables) => tables.map((each) => each.scrollWidth - each.clientWidth)"
    for view in ("tools", "calls", "dead", "audit", ""):
        await console.open(view)
        await console.page.reload()
        await expect(console.row(LONG_NAME)).to_be_visible()
        assert set(await console.main.locator(".table").evaluate_all(hidden)) == {0}, view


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


async def test_an_empty_bus_a_drain_and_a_bridge_that_is_away(browser, rig):
    bridge = await rig.bridge().offers()
    async with console_of(browser, bridge) as console:
        empty = ["No tool is", "No tool is", "No call", "No worker", "No call", "No dead", "No rec"]
        for view, said in zip(PAGES, empty, strict=True):
            await console.open(view)
            await console.shows(said)

        worker = rig.worker("scripted.py", env={"TOOLS": "search"})
        await console.go("Workers")
        await console.act("Drain", console.row("search"))
        await wait_for(lambda: not worker.is_running)
        assert await actions(bridge) == [("anonymous", "drain")]

        await console.go("Tools")
        await console.shows("search")
        console.expected_errors += ["net::ERR_", "status of 503"]
        bridge.kill()
        await console.shows("The bridge has not answered", "search")
        bridge.start()
        await expect(console.main).not_to_contain_text("has not answered")
