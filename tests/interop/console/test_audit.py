"""The audit log in the console."""

import re
import time

import msgspec
import pytest
from playwright.async_api import expect

from tests.rig import SCRIPTED_BUG, expect_traceback, info, rpc, text
from tests.rig.clients import bearer, http_client
from tests.rig.setups.console import AGENT, CONFIG, SCRIPTED
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.model.audit import KINDS, AuditRecord
from toolbus.model.call_ids import new_call_id

SELF_APPROVER = 'both = { tokens = ["both"], roles = ["agent", "lead"] }\n'
HOOKS = """
from toolbus_bridge import Hooks, ToolResult

hooks = Hooks()

@hooks.around("metered")
async def closed(call, proceed):
    return ToolResult("We are closed.", is_error=True)
"""


@pytest.fixture(scope="module")
async def bridge(module_rig):
    config = CONFIG.replace("[tools]", "[tools]\nsearch = { risk = 0 }") + SELF_APPROVER
    module_rig.write("hooks.py", HOOKS)
    module_rig.config(config.replace("[bridge]", '[bridge]\nhooks = ["hooks.py"]'))
    module_rig.worker("scripted.py", env={"TOOLS": " ".join(SCRIPTED)})
    return await module_rig.bridge(token="root").offers(*SCRIPTED)


async def act(bridge, path, who="root", method="POST"):
    async with http_client(headers=bearer(who)) as http:
        return (await http.request(method, f"{bridge.base}/admin/{path}")).status_code


async def request_of(bridge, tag, who="agent"):
    refused = await bridge.call("publish", {"tag": tag}, headers=bearer(who))
    return re.search(r"approvals approve (\w+)", text(refused))[1]


async def letter_of(bridge, tool, tag):
    expect_traceback(SCRIPTED_BUG)
    arguments = {"tag": tag, "script": {tool: ["bug"]}}
    return info(await bridge.call(tool, arguments, headers=AGENT))["id"]


async def store_what_faults_leave(rig):
    """The records of a killed bridge, an older release, a full log and an outage."""
    now, call = time.time(), {"method": "tools/call", "version": "1.0.0"}
    records = [
        AuditRecord(now, "start", "agent", tool="forgotten", call_id=new_call_id(), **call),
        AuditRecord(now, "action", "old", tool="forgotten", action="forget"),
        AuditRecord(now, "summary", "(various)", tool="(various)", outcome="success", count=70),
        AuditRecord(now, "dropped", message="9 records could not be stored.", count=9),
    ]
    for number, record in enumerate(records, 1):
        record.bridge, record.number = "gone", number
    bus = Bus(rig.nats, rig.namespace, Config(), "bridge")
    await bus.open(apply_settings=False)
    await bus.audit.append(list(map(msgspec.json.encode, records)), "gone.1")
    await bus.close()
    async with rig.broker.jetstream() as js:
        await js.publish(f"{rig.namespace}.audit", b"not a batch")


@pytest.fixture(scope="module")
async def ids(bridge, module_rig):
    """Fills the log with records of every kind."""
    await store_what_faults_leave(module_rig)
    ids = {"own": await request_of(bridge, "own", "both")}
    assert await act(bridge, f"approvals/{ids['own']}/approve", "both") == 403
    ids["denied"] = await request_of(bridge, "denied")
    assert await act(bridge, f"approvals/{ids['denied']}/deny", "lead") == 200
    assert await act(bridge, f"approvals/{ids['denied']}/approve") == 409
    await bridge.call("publish", {"tag": "denied"}, headers=AGENT)
    assert await act(bridge, f"approvals/{'0' * 20}/approve") == 404
    ids["approved"] = await request_of(bridge, "approved")
    assert await act(bridge, f"approvals/{ids['approved']}/approve", "lead") == 200
    await bridge.call("publish", {"tag": "approved"}, headers=AGENT)
    # Once its letter has gone, a call of risk 0 is on no record.
    ids["letter"] = await letter_of(bridge, "search", "replayed")
    assert await act(bridge, f"dead/{ids['letter']}/replay?force=true") == 200
    assert (
        await act(bridge, f"dead/{await letter_of(bridge, 'flaky', 'x')}", method="DELETE") == 200
    )
    for path in (f"calls/{new_call_id()}/cancel", "tools/typo/pause", "workers/w-1/drain"):
        assert await act(bridge, path) == 404
    assert await act(bridge, "tools/slow/pause?reason=maintenance") == 200
    await rpc(bridge.url, "tools/call", {"name": "nothing"}, AGENT)
    await bridge.call("metered", {"tag": "closed"}, headers=AGENT)
    return ids


def badges(console):
    return console.main.locator("tbody .badge")


async def test_a_refused_approval_is_plainly_a_refusal(console, ids):
    await console.open("audit?kind=action&caller=both")
    await expect(badges(console)).to_have_text(["Refused"])
    await console.shows("Approve publish", "not among those who may approve")
    await console.open(f"audit?call_id={ids['denied']}")
    await expect(badges(console)).to_have_text(["Refused", "Denied", "Unreadable", "Records lost"])
    await console.open("audit?kind=refusal&find=denied+by+lead")
    await expect(badges(console)).to_have_text(["Refused"])


async def test_rows_say_who_approved_and_who_replayed(console, ids):
    await console.open("audit?kind=call")
    await expect(console.row('"tag":"approved"')).to_contain_text("Approved by lead")
    await console.shows(f"Replayed by root, from letter …{ids['letter'][-8:]}")
    await console.open("audit?kind=action&tool=search")
    await expect(console.row("Replay a letter of search")).to_contain_text("ended in an error")


async def test_a_row_says_which_hook_answered(console, ids):
    await console.open("audit?kind=hook")
    await expect(console.row("metered")).to_contain_text("Hook closed answered")


async def test_rows_show_neither_commands_nor_raw_flags(console, bridge, ids):
    await console.open(f"audit?kind=refusal&find={ids['own']}")
    link = console.row("Asked for approval").locator(f"a[href='#/approvals/{ids['own']}']")
    await expect(link).to_be_visible()
    await expect(console.main).not_to_contain_text("toolbus approvals")
    assert await act(bridge, "dead/unforced/replay?force=false") == 404
    await console.open("audit?kind=action&find=replay")
    await expect(console.row("a letter of search")).to_contain_text("Forced")
    await expect(console.row("no such dead letter")).not_to_contain_text("Force")


async def test_what_is_missing_is_not_shown_as_good_news(console, ids):
    await console.open("audit?tool=forgotten")
    expected = ["Unreadable", "Records lost", "Outcome unknown", "No end found"]
    await expect(badges(console)).to_have_text(expected)
    await expect(console.main.locator("tbody a.name, .badge.ok")).to_have_count(0)


async def test_the_search_box_finds_rows_and_says_that_it_hides_others(console, ids):
    await console.open("audit?kind=action")
    await console.main.get_by_role("searchbox").fill("DRAIN w-1")
    await expect(console.main.locator("tbody tr")).to_have_text(
        [re.compile(r"Drain\s+w-1.*Refused")]
    )
    await console.shows("Only what matches is shown.")
    await console.follow("Show all")
    await console.shows("Reason: maintenance")


async def test_every_link_leads_somewhere(console, bridge, ids):
    records = (await bridge.get("/admin/audit?limit=50")).json()
    assert {each["kind"] for each in records["records"]} == set(KINDS) and not records["more"]
    places = set()
    # With only actions in view, their calls are not known to have a record.
    for view, rows in (("audit", "Records lost"), ("audit?kind=action", "Only what matches")):
        await console.open(view)
        await console.page.reload()
        await console.shows(rows)
        await expect(console.main.locator("tbody a.name").first).to_be_visible()
        links = console.main.locator("tbody a")
        places.update(await links.evaluate_all("all => all.map((each) => each.hash)"))
    pages = {re.match(r"#/(\w+)", each)[1] for each in places}
    assert pages == {"tools", "calls", "approvals", "audit"}
    assert f"#/approvals/{ids['denied']}" in places
    for place in sorted(places):
        await console.open("nowhere")
        await console.shows("No such page")
        await console.open(place.removeprefix("#/"))
        await expect(console.main.locator(".card, .notice").first).to_be_visible()
        await expect(console.main.get_by_role("status", name="Loading")).to_have_count(0)
        assert await console.main.locator(".card").count() and not console.errors, place
        if place.startswith("#/audit"):
            await expect(console.main.locator("tbody .id").first).to_be_visible()
