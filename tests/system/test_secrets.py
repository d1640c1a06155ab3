"""Secrets are planted in every kind of call, and then looked for wherever they must not be."""

import asyncio
import base64
import hashlib
import json
import re
from types import SimpleNamespace

import pytest

from tests.rig import FIXTURES, Rig, expect_traceback, info, rpc, text, wait_for
from tests.rig.clients import TASKS, http_client
from tests.rig.services.collector import Collector

CONFIG = """
[bridge]
task_after = "50ms"
keep_listed = "unlimited"
[approval]
by = ["operator"]
[tools]
"*" = { retries = 1, backoff = "0s", breaker_failures = 0, sensitive = ["maiden"] }
risky = { risk = 3 }
gone = { fallback = [{ tool = "in_thread", rename = { word = "phrase" } }] }
far_login = { idempotent = true, retry_if_error_matches = ["overloaded"] }
"""
ENCRYPTION = '[encryption]\nkeys = ["${BUS_KEY}"]'
KEY = base64.b64encode(bytes(range(32))).decode()
ASKABLE = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}
LARGE = "." * 700_000


class Planted(dict):
    """A secret for each purpose, so that a failure says which one got out."""

    def __missing__(self, purpose):
        self[purpose] = "zq" + hashlib.sha256(purpose.encode()).hexdigest()[:22]
        return self[purpose]

    def found_in(self, data):
        """Half of a secret counts too."""
        data = data if isinstance(data, bytes) else data.encode()
        return {
            purpose
            for purpose, secret in self.items()
            if secret[:12].encode() in data or secret[12:].encode() in data
        }


async def call_python_tools(bridge, planted, errors):
    for how in ("ok", "no", "bug", "reset", "transient", "denied"):
        given = {name: planted[f"{how} {name}"] for name in ("word", "api_key", "maiden")}
        result = await bridge.call("login", {"how": how, **given})
        if how in ("ok", "no"):
            assert " ".join(given.values()) in text(result)
        else:
            errors[how] = text(result)
    invalid = {"how": "ok", "word": [planted["invalid"]]}
    errors["invalid"] = text(await bridge.call("login", invalid))
    account = {"word": planted["model"], "user": "ann"}
    errors["model"] = text(await bridge.call("register", {"account": account}))
    skipped = await bridge.call("gone", {"how": "transient", "word": planted["fallback"]})
    errors["fallback"] = text(skipped)
    prompt = {"name": "greet", "arguments": {"word": planted["prompt"]}}
    errors["prompt"] = json.dumps((await rpc(bridge.url, "prompts/get", prompt))["error"])


async def call_the_mount(bridge, planted, errors):
    params = {"name": "far_login", "arguments": {"how": "rpc", "word": planted["rpc error"]}}
    answer = await rpc(bridge.url, "tools/call", params)
    assert answer["error"]["message"] == f"wrong: {planted['rpc error']}"
    for how in ("overloaded", "exit"):
        errors[how] = text(await bridge.call("far_login", {"how": how, "word": planted[how]}))


async def fill_every_store(bridge, planted, admin):
    large = await bridge.call("login", {"how": "ok", "word": planted["large"], "pad": LARGE})
    assert planted["large"] in text(large) and text(large).endswith(LARGE)
    await bridge.call("login", {"how": "bug", "word": planted["large letter"], "pad": LARGE})

    keyed = ("login", {"how": "ok", "word": planted["keyed"]}, {"toolbus/idempotency-key": "k"})
    first, repeat = await bridge.call(*keyed), await bridge.call(*keyed)
    assert info(first)["id"] == info(repeat)["id"] and planted["keyed"] in text(repeat)

    task = await bridge.call("login", {"how": "slow", "word": planted["task"]}, TASKS)

    async def task_result():
        params = {"taskId": task["taskId"], "_meta": TASKS}
        return (await rpc(bridge.url, "tasks/get", params))["result"].get("result")

    assert planted["task"] in text(await wait_for(task_result))

    params = {"name": "ask", "arguments": {"word": planted["question"]}, "_meta": ASKABLE}
    asking = (await rpc(bridge.url, "tools/call", params))["result"]
    yes = {"action": "accept", "content": {"again": planted["reply"]}}
    params["inputResponses"] = dict.fromkeys(asking["inputRequests"], yes)
    params["requestState"] = asking["requestState"]
    assert text((await rpc(bridge.url, "tools/call", params))["result"]) == planted["reply"]

    risky = ("risky", {"how": "ok", "word": planted["approved"]})
    request_id = re.search(r"approvals approve (\w+)", text(await bridge.call(*risky)))[1]
    await bridge.call("risky", {"how": "ok", "word": planted["pending"]})
    assert (await admin.post(f"approvals/{request_id}/approve")).is_success
    assert planted["approved"] in text(await bridge.call(*risky))


async def plant(rig, collector):
    planted, errors = Planted(), {}
    rig.env |= collector.env | {"BUS_KEY": KEY, "TOOLBUS_LOG_LEVEL": "debug"}
    server = rig.server("careless_server.py", env={"SERVICE_TOKEN": planted["mount's own"]})
    mounts = rig.write("mcp.json", {"mcpServers": {"far": server}})
    worker = rig.worker(mounts, f"{FIXTURES}/observed/careless_tools.py:tools")
    doomed = rig.worker("observed/careless_tools.py:doomed")
    bridge = await rig.bridge().offers("login", "far_login", "gone")
    await doomed.stop()
    await bridge.sees_workers(1)
    async with http_client(base_url=f"{bridge.base}/admin/") as admin:
        await call_python_tools(bridge, planted, errors)
        await fill_every_store(bridge, planted, admin)
        await call_the_mount(bridge, planted, errors)
        listed = (await admin.get("dead")).json()["dead_letters"]
        letters = [(await admin.get(f"dead/{each['id']}")).json() for each in listed]
        records = (await admin.get("audit", params={"limit": 1000})).json()["records"]
    await worker.logged("after writing")
    await asyncio.gather(worker.stop(), bridge.stop())
    await rig.broker.stop()
    files = [path for path in rig.broker.data.rglob("*") if path.is_file()]
    return SimpleNamespace(
        planted=planted,
        errors=errors,
        letters=letters,
        records=records,
        log="".join(process.log for process in rig.processes),
        collector=collector,
        disk={str(path.relative_to(rig.broker.data)): path.read_bytes() for path in files},
    )


@pytest.fixture(scope="module")
async def runs(tmp_path_factory):
    expect_traceback("ValueError: refused ***...")
    expect_traceback("KeyError: 'no entry for ***...")

    async def run(config):
        with Collector() as collector, Rig(tmp_path_factory.mktemp("secrets")) as rig:
            rig.config(config)
            return await plant(rig, collector)

    plain, encrypted = await asyncio.gather(run(CONFIG), run(CONFIG + ENCRYPTION))
    return {"plain": plain, "encrypted": encrypted}


@pytest.fixture(params=["plain", "encrypted"])
def run(runs, request):
    return runs[request.param]


def test_no_log_holds_a_secret(run):
    assert run.planted.found_in(run.log) == set()
    assert " DEBUG " in run.log and KEY not in run.log
    for masked in (
        "Signing in with '*** *** ***'",
        "Signing in with '***'",
        "A line with a slip: %d % ('***',)",
        "ValueError: refused ***",
        "KeyError: 'no entry for ***",
        "[far] starting with ***",
        "[far] told *** after ***",
        "not JSON: ***",
        "after writing: told ***",
    ):
        assert masked in run.log


def test_no_span_holds_a_secret(run):
    assert run.planted.found_in(b"".join(run.collector.bodies)) == set()
    spans = run.collector.spans
    own = next(span for span in spans if span.name == "use ***")
    assert own.attributes == {"said": "***", "list": "***", "kept": "in sight"}
    said = {span.events["exception"]["exception.message"] for span in spans if span.events}
    assert {"no entry for *** *** ***", "wrong: ***"} <= said


def test_no_error_holds_a_secret(run):
    assert run.planted.found_in(json.dumps(run.errors)) == set()
    for purpose in ("transient", "denied", "fallback"):
        assert "(no entry for ***" in run.errors[purpose]
    assert "invalid arguments (word: " in run.errors["invalid"]
    assert "*** is too weak" in run.errors["model"]
    assert "(overloaded by ***)" in run.errors["overloaded"]


def test_no_dead_letter_shows_a_secret(run):
    assert run.planted.found_in(json.dumps(run.letters)) == set()
    shown = [letter["arguments"] for letter in run.letters]
    assert {"how": "bug", "word": "***", "api_key": "***", "maiden": "***"} in shown
    assert {"how": "bug", "word": "***", "pad": LARGE} in shown
    assert {"how": "transient", "word": "***"} in shown


def test_no_audit_record_holds_a_secret(run):
    assert run.planted.found_in(json.dumps(run.records)) == set()
    assert {"call", "start", "refusal", "action"} <= {each["kind"] for each in run.records}
    shown = [each.get("arguments") for each in run.records]
    assert {"how": "ok", "word": "***", "api_key": "***", "maiden": "***"} in shown
    assert {"account": {"word": "***", "user": "ann"}} in shown
    stored = [data for path, data in run.disk.items() if "audit/msgs/" in path]
    assert any(stored) and run.planted.found_in(b"".join(stored)) == set()


def test_the_name_of_an_approval_cannot_confirm_a_guess(runs):
    def names(run):
        data = b"".join(data for path, data in run.disk.items() if "approvals/msgs/" in path)
        found = re.findall(rb"approvals\.[0-9a-f]{32}\.([0-9a-f]{12})\.([0-9a-f]{52})", data)
        return map(set, zip(*found, strict=True))

    (shown, exact), (blind, blinded) = names(runs["plain"]), names(runs["encrypted"])
    # Two requests differ only in their secret, and both runs make the same two.
    assert (len(shown), len(exact), len(blinded)) == (1, 2, 2)
    assert not exact & blinded and not shown & blind


def test_with_a_key_the_brokers_folder_holds_no_secret(runs):
    run = runs["encrypted"]
    for path, data in run.disk.items():
        assert run.planted.found_in(path.encode() + data) == set(), path
        # Nor any other argument, masked or not.
        assert b'"how":"' not in data and LARGE[:100].encode() not in data, path
    assert sum(map(len, run.disk.values())) > len(LARGE)


@pytest.mark.parametrize(
    ("store", "purposes"),
    [
        ("ledger", {"keyed", "task", "reply", "approved"}),
        ("keys", {"task", "question"}),
        ("payloads", {"large letter"}),
        ("dead", {"fallback"}),
        ("unknown", {"bug word"}),
        ("approvals", {"pending"}),
    ],
)
def test_without_a_key_the_same_search_finds_them(runs, store, purposes):
    run = runs["plain"]
    data = b"".join(data for path, data in run.disk.items() if f"{store}/msgs/" in path)
    assert run.planted.found_in(data) >= purposes
