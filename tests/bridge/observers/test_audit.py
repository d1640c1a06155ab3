"""What the audit log records, and how an operator reads it."""

import asyncio
import json
import re

import pytest

from tests.rig import SCRIPTED_BUG, error_kind, expect_traceback, info, rpc, text, wait_for
from tests.rig.clients import TASKS, http_client

CONFIG = """
[bridge]
task_after = "100ms"
[roles]
agent = { tools = ["*"], max_risk = 4 }
reader = { tools = ["read"] }
[callers]
ann = { tokens = ["ann"], roles = ["agent"], grants = ["run_code"] }
ci = { tokens = ["ci"], roles = ["agent"], grants = ["publish"] }
bob = { tokens = ["bob"], roles = ["reader"] }
eve = { tokens = ["eve"], roles = ["reader"] }
root = { tokens = ["root"], roles = ["operator"] }

[tools]
"*" = { retries = 1, backoff = "0s", breaker_failures = 0 }
add = { risk = 0 }
read = { idempotent = true }
search = { idempotent = true, fallback = ["read"] }
gone = { idempotent = true, fallback = ["read"], sensitive = ["tag"] }
publish = { risk = 3 }
"""


def as_(caller):
    return {"Authorization": f"Bearer {caller}"}


async def listed(bridge):
    if not await bridge.is_ready():
        return set()
    tools = (await rpc(bridge.url, "tools/list", {}, as_("ann")))["result"]["tools"]
    return {tool["name"] for tool in tools}


async def offering(bridge, *names):
    async def lists_them():
        return set(names) <= await listed(bridge)

    await wait_for(lists_them)
    return bridge


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("scripted.py", env={"TOOLS": "add read write search publish"})
    module_rig.worker(
        "observed/audited_tools.py", "--sandbox", "none", env={"NATS": module_rig.nats}
    )
    return await offering(module_rig.bridge(), "publish", "pay", "run_code")


@pytest.fixture
def audit(bridge, module_rig):
    options = ("--url", bridge.base, "--token", "root")
    return lambda *args: module_rig.run("audit", *options, *args)


def call(bridge, tool, tag, meta=None, caller="ann", **script):
    return bridge.call(tool, {"tag": tag, "script": script}, meta, as_(caller))


async def admin(bridge, path, who="root", method="GET", **query):
    async with http_client(headers=as_(who)) as http:
        return await http.request(method, f"{bridge.base}/admin/{path}", params=query)


async def records(bridge, **query):
    response = await admin(bridge, "audit", **{"order": "oldest", "limit": 1000} | query)
    assert response.status_code == 200, response.text
    return response.json()["records"]


def records_of(bridge, result):
    return records(bridge, call_id=info(result)["id"])


def pick(record, fields):
    return [record.get(name) for name in fields.split()]


async def test_a_record_tells_the_whole_call_without_its_secrets(bridge, module_rig):
    arguments = {"tag": "whole", "pin": "pin-4711", "password": "hunter2", "fail": 1}
    meta = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    (record,) = await records_of(bridge, await bridge.call("pay", arguments, meta, as_("ann")))
    assert pick(record, "kind caller tool version risk") == ["call", "ann", "pay", "1.2.0", 1]
    assert pick(record, "outcome cost trace_id") == ["success", 0.5, "ab" * 16]
    assert record["arguments"] == arguments | {"pin": "***", "password": "***"}
    first, second = record["attempts"]
    assert (first["kind"], second["kind"], first["cost"]) == ("transient", None, 0.25)
    assert "the bank refused *** and ***" in first["reason"]
    assert first["started"] <= second["started"] <= record["time"] and record["seconds"] > 0

    failed = await bridge.call("pay", arguments | {"fail": 9}, None, as_("ann"))
    (record,) = await records_of(bridge, failed)
    assert record["outcome"] == "transient" and "refused *** and ***" in record["message"]
    async with module_rig.broker.jetstream() as js:
        stream = await js.stream_info(f"{module_rig.namespace}_audit")
        for sequence in range(1, stream.state.last_seq + 1):
            stored = (await js.get_msg(stream.config.name, sequence)).data
            assert b"pin-4711" not in stored and b"hunter2" not in stored


@pytest.mark.parametrize(
    ("tool", "step", "expected"),
    [
        ("add", "ok", []),
        ("add", "bug", []),
        ("read", "no", [["call", "tool_error"]]),
        ("write", "ok", [["start", None], ["call", "success"]]),
        ("write", "transient", [["start", None], ["call", "outcome_unknown"]]),
    ],
)
async def test_which_calls_leave_which_records(bridge, tool, step, expected):
    expect_traceback(SCRIPTED_BUG)
    found = await records_of(bridge, await call(bridge, tool, "t", **{tool: [step]}))
    assert [pick(record, "kind outcome") for record in found] == expected


async def test_a_fallback_is_one_record_with_every_attempt(bridge):
    result = await call(bridge, "search", "t", search=["transient"])
    (record,) = await records_of(bridge, result)
    assert pick(record, "tool served_by") == ["search", "read"]
    assert [each["tool"] for each in record["attempts"]] == ["search", "search", "read"]
    assert record in await records(bridge, tool="rea*")


async def test_the_marks_of_a_tool_hold_when_it_is_skipped(bridge, module_rig):
    worker = module_rig.worker("scripted.py", env={"TOOLS": "gone"})
    await offering(bridge, "gone")
    await worker.stop()
    (record,) = await records_of(bridge, await call(bridge, "gone", "marked"))
    assert pick(record, "tool served_by") == ["gone", "read"]
    assert record["arguments"]["tag"] == "***"


async def test_a_long_argument_is_cut_and_hides_no_other(bridge):
    result = await call(bridge, "read", "é" * 1_000_000, read=["ok"])
    (record,) = await records_of(bridge, result)
    assert record["arguments"]["script"] == {"read": ["ok"]}
    assert re.fullmatch("é{1900,2048}…", record["arguments"]["tag"])
    assert record["arguments_bytes"] > 2_000_000 and record["outcome"] == "success"


async def test_refusals(bridge):
    forbidden = await call(bridge, "add", "forbidden", caller="bob")
    invalid = await bridge.call("read", {"tag": 5}, None, as_("bob"))
    await rpc(bridge.url, "tools/call", {"name": "nothing"}, as_("bob"))
    assert (await admin(bridge, "audit", "bob")).status_code == 403
    found = await records(bridge, caller="bob")
    assert [pick(record, "kind outcome call_id action") for record in found] == [
        ["refusal", "permission", info(forbidden)["id"], None],
        ["refusal", "validation", info(invalid)["id"], None],
        ["turned_away", None, None, "tools/call nothing"],
        ["turned_away", None, None, "GET /admin/audit"],
    ]
    assert found[0]["message"] == text(forbidden) and found[1]["arguments"] == {"tag": 5}


async def test_a_wrong_token_is_on_record_also_where_none_is_needed(bridge):
    async with http_client() as http:
        for headers in ({}, as_("wrong")):
            assert (await http.get(f"{bridge.base}/healthz", headers=headers)).status_code == 200
    noted = (await admin(bridge, "audit", kind="turned_away")).json()["records"]
    said = [each["message"] for each in noted if each["action"] == "GET /healthz"]
    assert said == ["The bearer token is not valid."]


async def test_an_approval_is_on_record_with_who_gave_it(bridge):
    refused = await call(bridge, "publish", "news")
    request = re.search(r"approvals approve (\w+)", text(refused))[1]
    assert (await admin(bridge, f"approvals/{request}/approve", method="POST")).is_success
    await call(bridge, "publish", "news")
    found = (await records(bridge))[-5:]
    assert [pick(record, "kind caller action decision decided_by") for record in found] == [
        ["refusal", "ann", None, None, None],
        ["action", "root", "approve", None, None],
        ["result", "root", "approve", None, None],
        ["start", "ann", None, "approved", "root"],
        ["call", "ann", None, "approved", "root"],
    ]
    assert found[1]["arguments"] == {"id": request, "tool": "publish", "caller": "ann"}

    assert (await admin(bridge, "approvals/nothing/deny", method="POST")).status_code == 404
    assert [pick(record, "kind action") for record in (await records(bridge))[-2:]] == [
        ["action", "deny"],
        ["turned_away", "deny nothing"],
    ]


async def test_risks_3_and_4_and_operators_act_only_on_record(bridge, module_rig):
    stream = f"{module_rig.namespace}_audit"

    def run_code(tag):
        return bridge.call("run_code", {"tag": tag, "stream": stream}, None, as_("ann"))

    result = await run_code("recorded")
    (seen,) = json.loads(text(result))["record"]
    assert pick(seen, "kind call_id decision") == ["start", info(result)["id"], "granted"]

    await records(bridge)
    async with module_rig.broker.jetstream() as js:
        config = (await js.stream_info(stream)).config
        await js.update_stream(config.evolve(max_msg_size=1))
        try:
            refused = await run_code("unrecorded")
            unpublished = await bridge.call("publish", {"tag": "unrecorded"}, None, as_("ci"))
            assert (await admin(bridge, "dead/any", method="DELETE")).status_code == 503
            ordinary = await call(bridge, "read", "meanwhile")
        finally:
            await js.update_stream(config)
    assert error_kind(refused) == "unavailable" and "did not run" in text(refused)
    assert error_kind(unpublished) == "unavailable" and not module_rig.journal(tag="unrecorded")
    assert [each["kind"] for each in await records_of(bridge, refused)] == ["refusal"]
    assert [each["outcome"] for each in await records_of(bridge, ordinary)] == ["success"]


async def test_repeats_of_a_key_add_no_record(bridge):
    meta = {"toolbus/idempotency-key": "once"}
    repeats = (call(bridge, "write", "keyed", meta, write=["sleep 0.1"]) for _ in range(3))
    await asyncio.gather(*repeats)
    result = await call(bridge, "write", "keyed", meta, write=["sleep 0.1"])
    found = await records_of(bridge, result)
    assert [pick(each, "kind adopted") for each in found] == [["start", None], ["call", None]]


async def test_another_bridge_records_the_end_of_a_killed_bridges_task(bridge, module_rig):
    doomed = await offering(module_rig.bridge(), "write")
    task = (await call(doomed, "write", "orphan", TASKS, write=["until orphan"]))["taskId"]
    await wait_for(lambda: records(bridge, call_id=task))
    doomed.kill()
    module_rig.write("orphan", "")

    async def has_ended():
        asked = await rpc(bridge.url, "tasks/get", {"taskId": task, "_meta": TASKS}, as_("ann"))
        return asked["result"]["status"] == "completed"

    await wait_for(has_ended)
    assert await has_ended()
    start, end = await records(bridge, call_id=task)
    assert pick(end, "outcome adopted arguments") == ["success", True, start["arguments"]]


async def test_a_flood_of_requests_becomes_counts(bridge):
    async def total():
        return sum(each["count"] for each in await records(bridge, caller="eve"))

    async def all_are_counted():
        return await total() == 150

    for number in range(150):
        await rpc(bridge.url, "tools/call", {"name": f"guess{number}"}, as_("eve"))
    await wait_for(all_are_counted)
    assert len(await records(bridge, caller="eve")) < 110


async def test_pages_neither_skip_nor_repeat(bridge):
    await asyncio.gather(*(call(bridge, "read", f"page {n}") for n in range(20)))
    whole = await records(bridge, tool="read")
    assert len(whole) >= 20
    for order, expected in [("oldest", whole), ("newest", whole[::-1])]:
        found, page = [], {"more": True, "cursor": ""}
        while page["more"]:
            query = {"tool": "read", "order": order, "limit": 3, "cursor": page["cursor"]}
            page = (await admin(bridge, "audit", **query)).json()
            found += page["records"]
        assert found == expected


async def test_time_filters(bridge):
    (early,) = await records_of(bridge, await call(bridge, "read", "early"))
    (late,) = await records_of(bridge, await call(bridge, "read", "late", read=["sleep 0.05"]))
    between = late["attempts"][0]["started"]
    assert (await records(bridge, until=between))[-1] == early
    assert (await records(bridge, since=between, tool="read")) == [late]
    assert late in await records(bridge, since="1h") and not await records(bridge, until="1h")


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"tols": "read"}, "Did you mean 'tool'?"),
        ({"outcome": "sucess"}, "Did you mean 'success'?"),
        ({"since": "15"}, "since must be a time"),
        ({"until": "yesterday"}, "until must be a time"),
        ({"cursor": "x"}, "cursor must be"),
        ({"limit": 1001}, "from 1 to 1000"),
        ({"tool": "*" * 300}, "256 characters"),
    ],
)
async def test_a_bad_query_is_named(bridge, query, words):
    response = await admin(bridge, "audit", **query)
    assert response.status_code == 400 and words in response.json()["error"]


async def test_the_command_exports_exactly_and_shows_text_as_text(bridge, audit):
    tag = "a\x1b[2J\x9b\u202e\nb"
    call_id = info(await call(bridge, "read", tag))["id"]
    await rpc(bridge.url, "tools/call", {"name": "read", "arguments": {tag: 1}}, as_("ann"))

    status, out, _ = await audit("--all", "--json", "--caller", "ann")
    exported = [json.loads(line) for line in out.splitlines()]
    assert status == 0 and out.isascii() and exported == await records(bridge, caller="ann")
    assert pick(exported[-2], "call_id arguments") == [call_id, {"tag": tag, "script": {}}]

    _, out, _ = await audit("-n", 2, "--caller", "ann")
    heading, shown, refused = out.splitlines()
    assert heading.startswith("TIME") and "success" in shown and "validation" in refused
    assert r"a\u001b[2J\u009b\u202e\nb" in shown and refused.isprintable()


async def test_the_command_is_for_operators(audit):
    status, out, err = await audit("--token", "ann")
    assert (status, out) == (1, "") and "needs an operator's role" in err


async def test_the_command_follows(bridge, module_rig):
    await call(bridge, "read", "before")
    options = ("--url", bridge.base, "--token", "root", "--tool", "read")
    following = module_rig.start("audit", *options, "-n", 1, "--follow", "--json")
    await following.logged("before")
    for tool, tag in [("read", "first"), ("write", "other"), ("read", "last")]:
        await call(bridge, tool, tag)
    await following.logged('"last"')
    following.kill()
    tags = [json.loads(line)["arguments"]["tag"] for line in following.log.splitlines()]
    assert tags == ["before", "first", "last"]
