"""The audit log says what became of each operator's action."""

import json
import re

import pytest

from tests.rig import SCRIPTED_BUG, expect_traceback, info, text, wait_for
from tests.rig.clients import bearer, http_client
from toolbus_bridge.observers.audit.floods import PER_CALLER

CONFIG = """
[approval]
by = ["operator", "lead"]
[tools]
publish = { risk = 3 }
read = { risk = 0, idempotent = true, retries = 0, breaker_failures = 0 }
[roles]
agent = { tools = ["*"], max_risk = 3 }
lead = {}
[callers]
root = { tokens = ["root"], roles = ["operator"] }
ann = { tokens = ["ann"], roles = ["agent", "lead"] }
eve = { tokens = ["eve"], roles = ["lead"] }
"""


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("scripted.py", env={"TOOLS": "publish read write"})
    return await module_rig.bridge(token="root").offers("publish", "read", "write")


async def act(bridge, path, who="root", method="POST"):
    async with http_client(headers=bearer(who)) as http:
        return await http.request(method, f"{bridge.base}/admin/{path}")


async def found(bridge, query, fields="caller action outcome"):
    page = (await bridge.get(f"/admin/audit?order=oldest&limit=1000&{query}")).json()
    return [[each.get(name) for name in fields.split()] for each in page["records"]]


async def test_a_refused_approval_says_so_under_every_filter(bridge, module_rig):
    asked = await bridge.call("publish", {"tag": "t"}, headers=bearer("ann"))
    request = re.search(r"approvals approve (\w+)", text(asked))[1]
    answers = [await act(bridge, f"approvals/{request}/approve", who) for who in ("ann", "eve")]
    answers.append(await act(bridge, f"approvals/{request}/deny"))
    assert [each.status_code for each in answers] == [403, 200, 409]
    own, done, late = [
        ["ann", "approve", "refused"],
        ["eve", "approve", "done"],
        ["root", "deny", "refused"],
    ]
    for query, expected in {
        "tool=publish": [own, done, late],
        f"call_id={request}": [own, done, late],
        "caller=ann": [own],
        "tool=publish&outcome=refused": [own, late],
        "tool=publish&outcome=done": [done],
        "find=PUBL+eve": [done, late],  # The refusal says who has decided.
        "find=PUBL+eve+done": [done],
        "find=publish+refused": [own, late],
        "find=publish+action+denied": [],
    }.items():
        assert await found(bridge, f"kind=action&{query}") == expected, query
    assert await found(bridge, "kind=action&caller=ann", "message") == [
        [answers[0].json()["error"]]
    ]
    refusals = await found(bridge, "caller=ann&outcome=refused", "kind")
    assert refusals == [["refusal"], ["action"], ["turned_away"]]

    options = ("--url", bridge.base, "--token", "root", "--find", request)
    _, out, _ = await module_rig.run("audit", *options)
    assert [re.split(r"\s{2,}", row)[1:5] for row in out.splitlines()[1:]] == [
        ["refusal", "ann", "publish", "permission"],
        ["action", "ann", "approve publish", "refused"],
        ["action", "eve", "approve publish", "done"],
        ["action", "root", "deny publish", "refused"],
    ]


async def test_a_search_matches_the_words_that_a_row_shows(bridge):
    tag = "Zoë's https://ann:swordfish@db.test"
    await bridge.call("write", {"tag": tag}, headers=bearer("ann"))
    await bridge.call("write", {"tag": "db.test"}, headers=bearer("eve"))
    for words, expected in {
        "ZOË": [["start"], ["call"]],
        "db.test+success": [["call"]],
        "db.test+start": [["start"]],
        "db.test+refused": [["refusal"]],
        "swordfish": [],
    }.items():
        assert await found(bridge, f"find={words}", "kind") == expected, words


async def test_no_refusal_is_lost_in_a_flood(bridge):
    for _ in range(PER_CALLER + 5):
        assert (await act(bridge, "approvals/again/deny", "eve")).status_code == 404
    outcomes = await found(bridge, "kind=action&call_id=again", "outcome")
    assert outcomes == [["refused"]] * (PER_CALLER + 5)


async def test_a_replay_names_who_sent_it_and_its_letter(bridge):
    expect_traceback(SCRIPTED_BUG)
    arguments = {"tag": "t", "script": {"read": ["bug"]}}
    letter = info(await bridge.call("read", arguments, headers=bearer("ann")))["id"]
    again = info((await act(bridge, f"dead/{letter}/replay?force=true")).json())["id"]
    assert await found(bridge, f"call_id={again}", "caller replayed_by replay_of") == [
        ["ann", "root", letter]
    ]
    assert (await act(bridge, f"dead/{again}", method="DELETE")).is_success
    assert await found(bridge, "kind=action&tool=read", "action call_id outcome message") == [
        ["replay", letter, "done", "The new call ended in an error: failed."],
        ["drop", again, "done", None],
    ]


async def test_an_action_that_the_broker_fails_is_not_done(bridge, module_rig):
    async with module_rig.broker.jetstream() as js:
        config = (await js.stream_info(f"KV_{module_rig.namespace}_catalog")).config
        await js.update_stream(config.evolve(max_msg_size=1))
        try:
            assert (await act(bridge, "tools/write/pause")).status_code == 503
        finally:
            await js.update_stream(config)
    ((outcome, message),) = await found(bridge, "kind=action&find=pause", "outcome message")
    assert outcome == "failed" and "broker" in message


async def test_an_action_whose_bridge_is_killed_has_no_known_outcome(bridge, module_rig):
    expect_traceback(SCRIPTED_BUG)
    doomed = await module_rig.bridge(token="root").offers("write")
    arguments = {"tag": "doomed", "script": {"write": ["gone gate bug"]}}
    gate = module_rig.write("gate", "")
    letter = info(await bridge.call("write", arguments, headers=bearer("ann")))["id"]
    gate.unlink()
    options = ("--url", doomed.base, "--token", "root")
    module_rig.start("dead", "replay", letter, "--force", *options)
    await module_rig.noted(2, event="start", tag="doomed")
    (start,) = await wait_for(
        lambda: found(bridge, f"kind=start&find=root+{letter}", "end_missing")
    )
    doomed.kill()
    assert start == [True]
    options = ("--url", bridge.base, "--token", "root", "--kind", "action", "--call-id", letter)
    _, out, _ = await module_rig.run("audit", "--json", *options)
    assert json.loads(out)["outcome"] == "outcome_unknown"
