"""Operators' actions, on real workers and two bridges."""

import asyncio
import itertools
import json

import pytest

from tests.rig import SCRIPTED_BUG, Rig, error_kind, expect_traceback, info, text, wait_for
from tests.rig.clients import bearer, http_client
from tests.rig.processes import free_port
from tests.rig.rig import FIXTURES, Bridge
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.config.policies import Policies, read_layer
from toolbus.model import codec
from toolbus.model.names import lane_of
from toolbus.stores.controls import Control, Order
from toolbus_bridge.catalog.guards import Guards
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.operations.provenance import explain
from toolbus_workers import Toolset
from toolbus_workers.model.source import define
from toolbus_workers.sources.mcp.mounted_tool import MountedTool
from toolbus_workers.sources.python.toolset import tools_of

CONFIG = """
[callers.ada]
tokens = ["ada"]
roles = ["operator", "agent"]
[roles.agent]
tools = ["*"]

[limits.quota]
rate = "1/h"

[tools]
brief = { max_wait = "300ms" }
first = { fallback = ["spare"] }
paced = { rate = "1/h", max_wait = "3h", deadline = "3h" }
held = { rate = "1/h", max_wait = "3h", deadline = "3h" }
shared = { limit = "quota", max_wait = "3h", deadline = "3h" }
retried = { idempotent = true, backoff = "1s", max_wait = "300ms" }
fragile = { breaker_failures = 1, breaker_cooldown = "1h" }
"""
TOOLS = "plain brief first spare paced held shared retried fragile wide free a_b.c_ unheard"


@pytest.fixture(scope="module")
async def rig(tmp_path_factory):
    """With a broker of its own, which the last tests restart."""
    with Rig(tmp_path_factory.mktemp("controls")) as rig:
        rig.config(CONFIG)
        rig.workers = [rig.worker("scripted.py", env={"TOOLS": TOOLS}) for _ in range(2)]
        rig.front, rig.other = rig.bridge(token="ada"), rig.bridge(token="ada")
        for bridge in (rig.front, rig.other):
            await bridge.sees_workers(2)
            await bridge.offers(*TOOLS.split())
        yield rig


async def ask(bridge, method, path, **more):
    async with http_client(headers=bridge.headers) as http:
        return await http.request(method, f"{bridge.base}/admin/{path}", **more)


async def order(bridge, method, path, **body):
    response = await ask(bridge, method, path, json=body or None)
    assert response.status_code == 200, response.text
    assert not response.json().get("unconfirmed")
    return response.json()


async def command(rig, *args):
    return await rig.run(*args, "--url", rig.other.base, "--token", "ada")


async def opened(rig):
    bus = Bus(rig.nats, rig.namespace, Config(), "probe")
    await bus.open(apply_settings=False)
    return bus


async def consumer(rig, tool):
    bus = await opened(rig)
    try:
        stream = bus.queue.stream_of(lane_of("", tool)).name
        return await bus.connection.api(f"CONSUMER.INFO.{stream}.{tool}~0_0_0~any")
    finally:
        await bus.close()


async def stands_at(rig, tool, queued, held):
    async def has_them():
        state = await consumer(rig, tool)
        return (state["num_pending"], state["num_ack_pending"]) == (queued, held)

    await wait_for(has_them)


async def test_a_pause_lets_running_calls_finish_and_keeps_the_others_queued(rig):
    gate = rig.folder / "pause-gate"
    running = rig.front.begin("plain", {"tag": "running", "script": {"plain": [f"until {gate}"]}})
    await rig.noted(tag="running")
    status, out, _ = await command(rig, "pause", "plain", "--reason", "the <db> is down")
    assert (status, out) == (0, "Paused plain, until `toolbus resume plain`.\n")
    waiting = [rig.front.begin("plain", {"tag": "waiting"}) for _ in range(3)]
    gate.touch()
    assert text(await running) == "plain did running"
    await stands_at(rig, "plain", queued=3, held=0)
    assert not rig.journal(tag="waiting")
    listed = (await command(rig, "controls"))[1].splitlines()[1]
    assert listed.split()[:3] == ["plain", "paused", "ada"] and "the <db> is down" in listed

    assert json.loads((await command(rig, "resume", "plain", "--json"))[1])["paused"] is None
    assert {text(each) for each in await asyncio.gather(*waiting)} == {"plain did waiting"}
    assert await order(rig.front, "GET", "controls") == {"controls": []}
    records = (await order(rig.front, "GET", "audit?kind=action&tool=plain"))["records"]
    assert [(each["caller"], each["action"], each["arguments"]) for each in records] == [
        ("ada", "resume", {"tool": "plain"}),
        ("ada", "pause", {"tool": "plain", "reason": "the <db> is down"}),
    ]


async def test_a_call_of_a_paused_tool_falls_back_or_is_told_of_the_pause(rig):
    for tool in ("brief", "first", "a_b.c_"):
        assert (await order(rig.front, "POST", f"tools/{tool}/pause"))["tool"] == tool
    refused, moved = [await rig.front.call(tool, {"tag": "told"}) for tool in ("brief", "first")]
    assert error_kind(refused) == "unavailable"
    assert text(refused).startswith("brief was paused by an operator; it did not run;")
    assert info(moved)["served_by"] == "spare"
    assert "first was paused by an operator" in moved["content"][-1]["text"]
    assert {each["tool"] for each in rig.journal(tag="told")} == {"spare"}


async def test_a_pause_holds_what_a_worker_has_taken_but_not_started(rig):
    await rig.front.call("held", {"tag": "takes the turn"})
    waiting = rig.front.begin("held", {"tag": "held"})
    await stands_at(rig, "held", queued=0, held=1)
    await order(rig.front, "POST", "tools/held/pause")
    await order(rig.front, "PUT", "tools/held/limits", rate="1000/s")

    retry = rig.front.begin("retried", {"tag": "retry", "script": {"retried": ["pause", "ok"]}})
    await rig.noted(tag="retry")
    await order(rig.front, "POST", "tools/retried/pause")
    assert text(await retry).startswith("retried was paused by an operator")
    assert len(rig.journal(tag="retry")) == 1 and not rig.journal(tag="held")

    await order(rig.front, "POST", "tools/held/resume")
    assert text(await waiting) == "held did held"


@pytest.mark.parametrize(
    ("tool", "path"), [("paced", "tools/paced/limits"), ("shared", "limits/quota")]
)
async def test_a_higher_rate_reaches_the_calls_that_wait_until_it_is_taken_back(rig, tool, path):
    await rig.front.call(tool, {"tag": "takes the turn"})
    waiting = rig.front.begin(tool, {"tag": "waits"})
    await stands_at(rig, tool, queued=0, held=1)
    answer = await order(rig.other, "PUT", path, rate="100/s")
    assert answer["limits"]["rate"]["value"] == "100/s"
    assert text(await waiting) == f"{tool} did waits"

    assert (await order(rig.other, "DELETE", path))["limits"] == {}
    late = await rig.front.call(tool, {"tag": "late"}, {"toolbus/deadline-seconds": 10})
    assert error_kind(late) == "rate_limit"


async def test_a_rate_for_a_tool_that_had_none_holds_across_workers(rig):
    await order(rig.front, "PUT", "tools/free/limits", rate="1/h")
    status, out, _ = await command(rig, "limit", "free", "--burst", "3")
    assert (status, out) == (0, "free has rate 1/h, burst 3.\n")
    results = await asyncio.gather(*(rig.front.call("free", {"tag": "x"}) for _ in range(8)))
    assert [error_kind(each) for each in results if each.get("isError")] == ["rate_limit"] * 5
    status, out, _ = await command(rig, "limit", "free", "--restore")
    assert (status, out) == (0, "free has its configured limits.\n")
    assert text(await rig.front.call("free", {"tag": "again"})) == "free did again"


async def test_concurrency_changes_for_the_calls_that_are_queued(rig):
    gate = rig.folder / "wide-gate"
    await order(rig.front, "PUT", "tools/wide/limits", concurrency=1)
    arguments = {"tag": "wide", "script": {"wide": [f"until {gate}"]}}
    calls = [rig.front.begin("wide", arguments) for _ in range(5)]

    async def has_let_through(running):
        tool = await order(rig.other, "GET", "tools/wide")
        return (tool["queued"], tool["in_progress"]) == (5 - running, running)

    await wait_for(lambda: has_let_through(1))
    await order(rig.front, "PUT", "tools/wide/limits", concurrency=3)
    await wait_for(lambda: has_let_through(3))
    assert (await consumer(rig, "wide"))["config"]["max_ack_pending"] == 3
    await order(rig.front, "DELETE", "tools/wide/limits")
    await rig.noted(5, tag="wide")
    gate.touch()
    assert {text(each) for each in await asyncio.gather(*calls)} == {"wide did wide"}


async def test_a_reset_closes_the_breaker_on_every_worker(rig):
    expect_traceback(SCRIPTED_BUG)
    await rig.front.call("fragile", {"tag": "breaks", "script": {"fragile": ["bug"]}})
    assert "breaker is open" in text(await rig.front.call("fragile", {"tag": "refused"}))
    status, out, _ = await command(rig, "reset-breaker", "fragile")
    assert (status, out) == (0, "The breaker of fragile is closed again.\n")
    for _ in range(4):
        assert text(await rig.front.call("fragile", {"tag": "again"})) == "fragile did again"
    assert not (await order(rig.front, "POST", "tools/fragile/reset-breaker"))["was_open"]


async def test_workers_that_missed_the_signal_are_told_again(rig):
    bus = await opened(rig)
    control = Control(1, pause=Order("a bridge that died", 0))
    await bus.catalog.bucket.put("control.tool.unheard", codec.encode(control))
    await bus.close()

    async def is_obeyed():
        controls = (await order(rig.front, "GET", "controls"))["controls"]
        return any(each["tool"] == "unheard" and not each["unconfirmed"] for each in controls)

    await wait_for(is_obeyed)
    call = rig.front.begin("unheard", {"tag": "unheard"})
    await stands_at(rig, "unheard", queued=1, held=0)
    await order(rig.front, "POST", "tools/unheard/resume")
    assert text(await call) == "unheard did unheard"


@pytest.mark.parametrize(
    ("path", "body", "status", "said"),
    [
        ("tools/spare/limits", '{"risk": 0}', 400, "unknown key 'risk'"),
        ("tools/spare/limits", '{"rate": "5/s", "concurrency": 0}', 400, "from 1 to 1000000"),
        ("tools/spare/limits", '{"rate": "fast"}', 400, 'a rate such as "20/s"'),
        ("tools/spare/limits", '{"rate": "%s/s"}' % ("9" * 400), 400, "1000000/s"),
        ("tools/spare/limits", '{"rate": null}', 400, "rate must be"),
        ("tools/spare/limits", '{"burst": 5}', 400, "burst needs a rate"),
        ("tools/spare/limits", "{}", 400, "at least one"),
        ("tools/spare/limits", "[[[", 400, "JSON object"),
        ("tools/spare/limits", " " * 5000, 400, "1024 bytes"),
        ("tools/spar/limits", '{"rate": "5/s"}', 404, "Did you mean 'spare'?"),
        ("tools/*/limits", '{"rate": "5/s"}', 404, "no such tool"),
        ("limits/quot", '{"rate": "5/s"}', 404, "Did you mean 'quota'?"),
        ("limits/quota", '{"concurrency": 5}', 400, "unknown key"),
    ],
    ids=itertools.count(),
)
async def test_a_bad_limit_changes_nothing(rig, path, body, status, said):
    before = await order(rig.front, "GET", "controls")
    response = await ask(rig.front, "PUT", path, content=body)
    assert response.status_code == status and said in response.json()["error"]
    assert await order(rig.front, "GET", "controls") == before


async def test_a_drained_worker_finishes_its_call_and_exits(rig):
    gate = rig.folder / "drain-gate"
    worker = rig.worker("scripted.py", env={"TOOLS": "spare own"})
    await rig.front.offers("own")
    await rig.other.offers("own")
    running = rig.front.begin("own", {"tag": "in hand", "script": {"own": [f"until {gate}"]}})
    await rig.noted(tag="in hand")
    await rig.front.call("own", {"tag": "who"})
    records = (await order(rig.front, "GET", "audit?kind=call&tool=own"))["records"]
    assert (await command(rig, "drain", records[0]["attempts"][0]["worker"]))[0] == 0
    for _ in range(6):
        await rig.front.call("spare", {"tag": "after"})
    assert worker.pid not in {each["pid"] for each in rig.journal(tag="after")}
    assert worker.is_running
    gate.touch()
    assert text(await running) == "own did in hand"
    assert await worker.ended() == 0
    assert all(each.is_running for each in rig.workers)


async def test_dev_replaces_a_drained_worker(rig):
    options = ("--nats-port", free_port(), "--data", rig.folder / "dev")
    dev = rig.start("dev", FIXTURES / "scripted.py", *options, env={"TOOLS": "own"}, kind=Bridge)
    dev.headers = bearer("ada")
    await dev.offers("own")
    await dev.call("own", {"tag": "dev"})
    (record,) = (await order(dev, "GET", "audit?kind=call"))["records"]
    await order(dev, "POST", f"workers/{record['attempts'][0]['worker']}/drain")
    assert text(await dev.call("own", {"tag": "dev"})) == "own did dev"
    assert len({each["pid"] for each in rig.journal(tag="dev")}) == 2
    assert await dev.stop() == 0


async def test_controls_outlive_every_process(rig):
    await order(rig.front, "POST", "tools/brief/pause")
    await order(rig.front, "PUT", "tools/wide/limits", concurrency=2)
    for process in (*rig.workers, rig.front, rig.other, rig.broker):
        process.kill()
    for process in (rig.broker, rig.workers[0], rig.front):
        process.start()

    async def serves():
        return await rig.front.is_ready() and "brief" in await rig.front.tools()

    await rig.workers[0].logged("Serving", times=2)
    await wait_for(serves)
    assert "paused by an operator" in text(await rig.front.call("brief", {"tag": "restarted"}))
    assert (await consumer(rig, "wide"))["config"]["max_ack_pending"] == 2
    await rig.front.sees_workers(1)  # Until then, the killed ones leave each order unconfirmed.


async def test_a_worker_that_was_cut_off_starts_nothing_that_was_paused_meanwhile(rig):
    worker, bridge = rig.workers[0], rig.front
    worker.freeze()
    rig.broker.kill()
    rig.broker.start()
    await bridge.logged("Reconnected")
    await wait_for(bridge.is_ready)
    assert (await ask(bridge, "POST", "tools/plain/pause")).json()["unconfirmed"]
    call = bridge.begin("plain", {"tag": "cut off"})
    await stands_at(rig, "plain", queued=1, held=0)
    worker.thaw()
    assert text(await bridge.call("spare", {"tag": "back"})) == "spare did back"
    await order(bridge, "POST", "tools/plain/pause")
    assert not rig.journal(tag="cut off")
    await order(bridge, "POST", "tools/plain/resume")
    assert text(await call) == "plain did cut off"


async def test_a_bridge_restores_the_controls_that_the_broker_has_lost(rig):
    await order(rig.front, "POST", "tools/brief/pause")
    rig.broker.kill()
    rig.broker.wipe()
    rig.broker.start()
    bus = await opened(rig)
    try:
        await wait_for(lambda: bus.catalog.bucket.get("control.tool.brief"))
        await bus.controls.read("tool.brief")
    finally:
        await bus.close()
    assert bus.controls.of("brief").pause.by == "ada"
    assert "paused by an operator" in text(await rig.front.call("brief", {"tag": "forgotten"}))


def test_each_value_of_a_policy_names_its_source(rig):
    tools = Toolset()

    @tools.tool(read_only=True, retries=1, concurrency=4)
    def search(query: str) -> str:
        """Search."""

    tables = {"se*": {"retries": 2, "timeout": "10m", "rate": "90/min"}, "search": {"retries": 0}}
    policies = Policies(tools={name: read_layer(each, "") for name, each in tables.items()})
    guards = Guards(Config(sections={"tools": {"*": {"risk": 3}}}))
    bus = Bus(rig.nats, "unopened", Config(), "bridge")
    bus.controls.take("tool.search", Control(1, concurrency=Order("ada", 0, 9)))

    def explained(tool):
        settings = explain(guards, bus.controls, CatalogEntry(define(tool, policies), guards))
        return {each.key: (each.value, each.origin, each.overrides) for each in settings}

    assert explained(*tools_of(tools)).items() >= {
        ("max_wait", (30.0, "the default", None)),
        ("idempotent", (True, "its decorator", None)),
        ("rate", ("90/min", '[tools."se*"] in the worker\'s file', None)),
        ("deadline", (600.0, '[tools."se*"] in the worker\'s file', None)),
        ("retries", (0, "[tools.search] in the worker's file", None)),
        ("risk", (3, '[tools."*"] in the bridge\'s file', None)),
        ("concurrency", (9, "the operator ada, at 1970-01-01T00:00:00.000Z", 4)),
    }
    listing = {"name": "look", "annotations": {"readOnlyHint": True}}
    mounted = explained(MountedTool(None, listing, "look", "1.0.0", "a server"))
    assert mounted["idempotent"] == (True, "its server's MCP hints", None)
