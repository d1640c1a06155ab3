"""Calls go in through one bridge, and the operator asks another."""

import asyncio
import base64
import re
import secrets

import pytest

from tests.rig import FIXTURES, SCRIPTED_BUG, error_kind, expect_traceback, info, text, wait_for
from tests.rig.clients import TASKS, bearer, http_client
from toolbus.broker.inquiries import Holding, Phase
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.model import codec

TOOLS = "plain quiet single flaky paced first second risky write stuck steered slowed brittle"
CONFIG = f"""
[encryption]
keys = ["{base64.b64encode(secrets.token_bytes(32)).decode()}"]
[bridge]
task_after = "0s"
keep_listed = "unlimited"
trace_url = "https://traces.example/{{trace_id}}?view=1"
[approval]
by = ["operator"]
[roles.agent]
tools = ["*"]
max_risk = 3
[callers]
root = {{ tokens = ["root"], roles = ["operator"] }}
agent = {{ tokens = ["agent"], roles = ["agent"] }}
hasty = {{ tokens = ["hasty"], roles = ["agent"], rate = "3/min" }}
[tools]
plain = {{ idempotent = true, sensitive = ["tag"] }}
quiet = {{ idempotent = true, risk = 0 }}
single = {{ concurrency = 1 }}
flaky = {{ idempotent = true, backoff = "60s", max_backoff = "60s" }}
paced = {{ rate = "1/min" }}
first = {{ idempotent = true, retries = 1, backoff = "1ms", fallback = ["second"] }}
risky = {{ risk = 3, sensitive = ["tag"] }}
late = {{ idempotent = true }}
frozen = {{ idempotent = true }}
slowed = {{ rate = "100/s" }}
brittle = {{ risk = 0, sensitive = ["tag"] }}
"""
AGENT, SLOTS = bearer("agent"), 2


@pytest.fixture(scope="module")
async def bridges(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("scripted.py", "--slots-per-tool", SLOTS, env={"TOOLS": TOOLS})
    both = [module_rig.bridge(token="root") for _ in range(2)]
    return [await each.offers(*TOOLS.split()) for each in both]


@pytest.fixture(scope="module")
def front(bridges):
    return bridges[0]


@pytest.fixture(scope="module")
async def admin(bridges):
    async with http_client(base_url=f"{bridges[1].base}/admin", headers=bearer("root")) as http:
        yield http


def call(bridge, tool, *steps, tag="t", meta=None, headers=AGENT, **script):
    arguments = {"tag": tag, "script": {tool: list(steps) or ["ok"], **script}}
    return bridge.begin(tool, arguments, meta, headers)


async def task(bridge, tool, *steps, **more):
    return (await call(bridge, tool, *steps, meta=TASKS, **more))["taskId"]


async def shown(admin, call_id, **expected):
    return await answer(admin, f"/calls/{call_id}", expected)


async def tool_shown(admin, name, **expected):
    return await answer(admin, f"/tools/{name}", expected)


async def answer(admin, path, expected):
    async def is_so():
        found = (await admin.get(path)).json()
        return expected.items() <= found.items() and found

    return await wait_for(is_so)


async def listed(admin, **query):
    response = await admin.get("/calls", params=query)
    assert response.status_code == 200, response.text
    return response.json()


async def first_live(admin, **query):
    async def live():
        return (await listed(admin, **query))["live"]

    return (await wait_for(live))[0]


async def cancel(admin, call_id):
    return (await admin.post(f"/calls/{call_id}/cancel")).json()


def story(call):
    return [(event["what"], event["tool"], event["kind"]) for event in call["timeline"]]


async def test_busy_slots_and_a_cancellation_that_the_caller_hears_of(front, admin, module_rig):
    calls = [call(front, "plain", "sleep 60", tag="hush-hush") for _ in range(SLOTS + 1)]
    await module_rig.noted(SLOTS, tool="plain")
    waiting = await first_live(admin, tool="pl*", state="waiting")
    assert (waiting["why"], waiting["caller"]) == ("slots", "agent")
    assert "--slots-per-tool" in waiting["advice"]
    detail = await shown(admin, waiting["id"], can_cancel=True)
    assert detail["arguments"]["tag"] == "***"
    running = await listed(admin, tool="plain", state="running", limit=1)
    assert (len(running["live"]), running["running"], running["waiting"]) == (1, SLOTS, 1)
    assert (await listed(admin, tool="plain", caller="root"))["live"] == []
    for each in reversed((await listed(admin, tool="plain"))["live"]):
        assert (await cancel(admin, each["id"]))["state"] == "cancelled"
    assert {error_kind(each) for each in await asyncio.gather(*calls)} == {"cancelled"}
    action = (await admin.get("/audit", params={"kind": "action", "call_id": waiting["id"]})).json()
    assert [(each["caller"], each["action"]) for each in action["records"]] == [("root", "cancel")]


async def test_cancelling_says_did_not_run_only_where_that_is_certain(front, admin, module_rig):
    running = await task(front, "single", "sleep 60", tag="runs")
    await module_rig.noted(tag="runs")
    queued = await task(front, "single", tag="never")
    assert "concurrency limit" in (await shown(admin, queued, why="concurrency"))["cause"]
    assert (await cancel(admin, queued))["cause"] == "single was cancelled; it did not run."
    stopped = await cancel(admin, running)
    assert (stopped["state"], stopped["kind"]) == ("cancelled", "outcome_unknown")
    assert text(await call(front, "single", tag="next")) == "single did next"
    assert module_rig.journal(tag="never") == []


async def test_backoff_and_a_turn(front, admin):
    retrying = await shown(admin, await task(front, "flaky", "transient"), why="backoff")
    assert "Attempt 1 hit a temporary fault (the database blinked)" in retrying["cause"]
    assert story(retrying)[1:] == [("attempt", "flaky", "transient"), ("waiting", None, None)]
    assert retrying["began"] < retrying["until"] < retrying["deadline"]
    await call(front, "paced")
    held = [await task(front, "paced") for _ in range(SLOTS + 1)]
    turns = [await shown(admin, each, why="turn", limit="tool.paced") for each in held]
    assert "its rate limit of 1/min, for about" in turns[0]["cause"]
    assert turns[0]["until"] < turns[1]["until"]
    # Its slots are all taken too, but more slots would not help.
    assert turns[2]["cause"].startswith("Queued behind 2 calls waiting for a turn")


async def test_a_pause_that_the_service_asked_for(front, admin, module_rig):
    ids = [await task(front, "slowed", "long_pause")]
    await shown(admin, ids[0], why="backoff")
    ids += [await task(front, "slowed") for _ in range(SLOTS)]
    held, queued = [await shown(admin, each, why="turn", limit="tool.slowed") for each in ids[1:]]
    assert "has asked for a pause, for about" in held["cause"] and held["until"]
    # Neither a higher rate nor more slots would help.
    assert "a pause that its service asked for" in queued["cause"]
    tool = await tool_shown(admin, "slowed", health="throttled")
    assert "its service asked for" in tool["cause"]
    assert held["advice"] == queued["advice"] == tool["advice"]


async def test_a_question_to_the_caller(front, admin, module_rig):
    worker = module_rig.worker("asking_tools.py")
    await front.offers("plain_ask")
    meta = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}
    assert "inputRequests" in await front.call("plain_ask", {"tag": "t"}, meta, AGENT)
    waiting = await first_live(admin, tool="plain_ask")
    assert (waiting["state"], waiting["why"]) == ("waiting", "question")
    assert "its caller to answer" in (await shown(admin, waiting["id"], why="question"))["cause"]
    assert (await cancel(admin, waiting["id"]))["state"] == "cancelled"
    assert await worker.stop() == 0


def test_a_later_releases_phase_does_not_silence_its_worker():
    holding = codec.encode({"id": "1", "queue": "q", "phase": "pondering"})
    assert codec.Codec(Holding).decode(holding).phase is Phase.STARTING


async def test_a_frozen_worker(front, admin, module_rig):
    worker = module_rig.worker("scripted.py", env={"TOOLS": "frozen"})
    gate = module_rig.folder / "thawed"
    call_id = await task(await front.offers("frozen"), "frozen", f"until {gate}")
    await tool_shown(admin, "frozen", in_progress=1, health="healthy")
    await module_rig.noted(tool="frozen")
    worker.freeze()
    try:
        found, tool = await asyncio.gather(listed(admin, tool="frozen"), admin.get("/tools/frozen"))
    finally:
        gate.touch()
        worker.thaw()
    ((waiting,), (warning,)) = found["live"], found["warnings"]
    name = warning.removesuffix(" did not answer.")
    assert waiting["why"] == "lost_worker" and waiting["cause"].startswith(name)
    assert tool.json()["level"] != "ok" and name in tool.json()["cause"]
    await shown(admin, call_id, state="succeeded")
    await worker.stop()


async def test_a_tool_that_its_worker_withholds(front, admin, module_rig):
    server = module_rig.server("changing_server.py", str(module_rig.write("about", "")), prefix="")
    mounts = module_rig.write("maths.json", {"mcpServers": {"maths": server}})
    worker = module_rig.worker(mounts)
    await front.offers("add")
    await worker.stop()
    call_id = await task(front, "add")
    stricter = module_rig.write("stricter.toml", CONFIG + "add = { risk = 4 }")
    worker = module_rig.worker(mounts, "--config", stricter)
    await worker.logged("It is withheld")

    async def say_why():
        paths = (f"/calls/{call_id}", "/tools/add")
        return all(["needs a sandbox" in (await admin.get(each)).json()["cause"] for each in paths])

    await wait_for(say_why)
    await cancel(admin, call_id)
    await worker.stop()


async def test_a_failing_tools_reason_needs_no_recent_record(front, admin, module_rig):
    """At risk 0 the audit log has none, as it has none for any tool after a while."""
    for _ in range(3):
        await call(front, "brittle", "transient", tag="database")
    tool = await tool_shown(admin, "brittle", health="failing")
    reason = "hit a temporary fault (the *** blinked)"
    assert tool["cause"] == f"Its last 3 calls failed. The last one {reason}."
    bus = Bus(module_rig.nats, module_rig.namespace, Config(), "probe")
    await bus.connect(10)
    try:
        (key,) = (each for each in await bus.breakers.keys() if "brittle" in each)
        sealed = (await bus.breakers.stored(key)).last_failure
    finally:
        await bus.close()
    assert sealed and b"blinked" not in sealed


async def test_the_callers_own_rate(front, admin, module_rig):
    await call(front, "write", headers=bearer("hasty"))
    second = call(front, "write", tag="hasty", headers=bearer("hasty"))
    waiting = await first_live(admin, caller="hasty")
    assert (waiting["why"], waiting["limit"]) == ("caller_rate", "caller.hasty")
    assert (await cancel(admin, waiting["id"]))["state"] == "cancelled"
    assert error_kind(await second) == "cancelled"
    assert module_rig.journal(tag="hasty") == []


async def test_a_pause_and_a_live_limit(front, admin):
    await admin.post("/tools/steered/pause", params={"reason": "a migration"})
    await admin.put("/tools/steered/limits", json={"concurrency": 1})
    ids = [await task(front, "steered", "sleep 60") for _ in range(2)]
    assert "paused by root" in (await shown(admin, ids[1], why="paused"))["cause"]
    tool = (await admin.get("/tools/steered")).json()
    assert (tool["health"], tool["paused"]) == ("paused", True) and "migration" in tool["cause"]
    assert {"concurrency": "operator"}.items() <= {
        e["key"]: e["source"] for e in tool["policy"]
    }.items()
    await admin.post("/tools/steered/resume")
    await shown(admin, ids[1], why="concurrency")


async def test_approval(front, admin):
    refused = await call(front, "risky", tag="hush-hush")
    assert "needs a person's approval" in (await shown(admin, info(refused)["id"]))["cause"]
    waiting = await first_live(admin, tool="risky")
    assert (await shown(admin, waiting["id"], why="approval"))["arguments"]["tag"] == "***"
    await admin.post(f"/approvals/{waiting['id']}/approve")
    assert (await listed(admin, tool="risky"))["live"] == []


async def test_advice_finds_the_failures_that_a_fallback_hid(rig):
    policy = 'idempotent = true, retries = 0, breaker_failures = 1, fallback = ["second"]'
    rig.config(f"tools.first = {{ {policy} }}")
    rig.worker("scripted.py", env={"TOOLS": "first second"})
    bridge = await rig.bridge().offers("first", "second")
    result = await call(bridge, "first", "transient", headers={})

    async def advised():
        said = (await rig.run("status", "first", "--url", bridge.base))[1]
        return re.search(r"`toolbus (calls [^`]*)`", said)

    listed = await rig.run(*(await wait_for(advised))[1].split(), "--url", bridge.base)
    assert info(result)["id"] in listed[1] and "second stood in" in listed[1]


async def test_a_timeline_of_attempts_and_a_fallback(front, admin, module_rig):
    trace, gate = secrets.token_hex(16), module_rig.folder / "gate"
    meta = TASKS | {"traceparent": f"00-{trace}-{'1' * 16}-01"}
    started = await call(front, "first", "transient", meta=meta, second=[f"until {gate}"])
    expected = [
        ("began", None, None),
        *[("attempt", "first", "transient")] * 2,
        ("fallback", "second", "transient"),
        ("attempt", "second", None),
    ]
    live = await shown(admin, started["taskId"], state="running", served_by="second")
    assert story(live) == expected
    gate.touch()
    done = await shown(admin, started["taskId"], state="succeeded")
    assert story(done) == [*expected, ("ended", None, None)]
    assert done["cause"].startswith("second stood in, since first hit a temporary fault")
    assert done["trace_url"] == live["trace_url"] == f"https://traces.example/{trace}?view=1"


async def test_failures_of_risk_0_are_found_and_followed(front, admin):
    expect_traceback(SCRIPTED_BUG)
    cursor = (await listed(admin))["cursor"]
    results = [await call(front, "quiet", step) for step in ("ok", "no", "missing", "bug")]
    results += [await front.call("quiet", {"tag": 5}, None, AGENT), await call(front, "write")]
    ids = [info(each)["id"] for each in results]
    await shown(admin, ids[-1])
    news = await listed(admin, cursor=cursor)
    found = [(each["id"], each["kind"], each["dead_letter"]) for each in news["finished"]]
    kinds = ["tool_error", "not_found", "failed", "validation", None]
    assert found[::-1] == [(i, k, k == "failed") for i, k in zip(ids[1:], kinds, strict=True)]
    assert (await listed(admin, cursor=news["cursor"]))["finished"] == []
    (only,) = (await listed(admin, tool="quiet", kind="failed"))["finished"]
    assert only["id"] == ids[3]
    assert (await shown(admin, ids[4]))["arguments"] == {"tag": 5}
    assert (await admin.get(f"/calls/{ids[0]}")).status_code == 404


async def test_calls_whose_bridge_has_gone(admin, module_rig):
    worker, gate = module_rig.worker("scripted.py", env={"TOOLS": "late"}), module_rig.folder / "go"
    doomed = await module_rig.bridge(token="root").offers("late", "stuck")
    await worker.stop()
    calls = [call(doomed, "late", tag=tag) for tag in ("dropped", "kept")]
    calls += [call(doomed, "stuck", f"until {gate}", tag="on its own")]

    async def all_live():
        found = [(await listed(admin, tool=each))["live"] for each in ("late", "stuck")]
        return [len(each) for each in found] == [2, 1] and found

    late, (stuck,) = await wait_for(all_live)
    await module_rig.noted(tag="on its own")
    await wait_for(lambda: is_recorded(admin, stuck["id"]))
    doomed.kill()
    await asyncio.gather(*calls, return_exceptions=True)
    await wait_for(all_live)
    details = [await shown(admin, each["id"], why="no_worker", bridge=None) for each in late]
    (dropped,) = (each for each in details if each["arguments"]["tag"] == "dropped")
    assert (await cancel(admin, dropped["id"]))["state"] == "cancelled"
    await shown(admin, stuck["id"], state="running", bridge=None)
    gate.touch()
    await shown(admin, stuck["id"], state="succeeded")
    module_rig.worker("scripted.py", env={"TOOLS": "late"})
    await module_rig.noted(tag="kept", event="end")
    assert module_rig.journal(tag="dropped") == []


async def is_recorded(admin, call_id):
    return (await admin.get("/audit", params={"call_id": call_id})).json()["records"]


async def test_a_draining_worker_and_its_call(front, admin, module_rig):
    worker = module_rig.worker("scripted.py", "--weight", 2, env={"TOOLS": "slow"})
    gate = module_rig.folder / "drained"
    call_id = await task(await front.offers("slow"), "slow", f"until {gate}", tag="last")
    await module_rig.noted(tag="last")
    worker.popen.terminate()

    async def states():
        workers = (await admin.get("/workers")).json()["workers"]
        return [(each["state"], each["weight"]) for each in workers if each["tools"] == ["slow"]]

    async def becomes(expected):
        return await states() == expected

    await wait_for(lambda: becomes([("draining", 2)]))
    await shown(admin, call_id, state="running")
    gate.touch()
    assert await worker.ended() == 0
    await wait_for(lambda: becomes([]))


async def test_a_mounted_server_that_cannot_start_again(front, admin, module_rig):
    script = module_rig.write("server.py", (FIXTURES / "servers/crashing_server.py").read_text())
    servers = {"mcpServers": {"my crm": module_rig.server(script, prefix="crm")}}
    worker = module_rig.worker(module_rig.write("mcp.json", servers))
    await front.offers("crm_lookup")
    script.write_text("raise SystemExit(4)")
    await front.call("crm_lookup", headers=AGENT)

    async def names_the_server():
        cause = (await admin.get("/tools/crm_lookup")).json()["cause"]
        return "server 'my crm' is down: it exited with status 4" in cause

    await wait_for(names_the_server)
    await worker.stop()


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"state": "wating"}, "Did you mean 'waiting'"),
        ({"tol": "plain"}, "Did you mean 'tool'"),
        ({"kind": "x"}, "There is no kind"),
        ({"cursor": "1.2"}, "cursor must be"),
        ({"limit": "0"}, "limit must be"),
        ({"find": "x" * 257}, "find may have 256"),
    ],
)
async def test_a_wrong_filter_is_refused(admin, query, words):
    response = await admin.get("/calls", params=query)
    assert response.status_code == 400 and words in response.json()["error"]
