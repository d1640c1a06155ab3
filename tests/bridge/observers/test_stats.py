"""Metrics, the overview and its alerts, and heartbeat history, on two bridges."""

import asyncio
import secrets
from functools import partial

import mcp_types as types
import pytest
from mcp import Client
from prometheus_client.parser import text_string_to_metric_families

from tests.rig import FIXTURES, ROOT, SCRIPTED_BUG, error_kind, expect_traceback, rpc, wait_for
from tests.rig.clients import TASKS, bearer, http_client
from tests.rig.proxy import round_robin
from tests.rig.services.collector import Collector
from tests.rig.services.issuer import Issuer

KEY = "toolbus/idempotency-key"
CONFIG = """
[bridge]
task_after = "0s"
[tools]
flaky = { idempotent = true, retries = 2, backoff = "10ms", fallback = ["spare"] }
paced = { rate = "10/s" }
slow = { timeout = "50ms" }
brittle = { breaker_failures = 2 }
old = { deprecated = true }
"""
TOOLS = ("plain", "keyed", "orphan", "flaky", "spare", "paced", "slow", "brittle", "old")


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
async def bridges(module_rig, collector):
    rig = module_rig
    rig.config(CONFIG)
    exporting = collector.env | {"OTEL_METRIC_EXPORT_INTERVAL": "500"}
    bridges = [rig.bridge(env=exporting), rig.bridge()]
    # A bridge counts only the registrations that it sees happen.
    for each in bridges:
        await each.offers()
    rig.worker("scripted.py", FIXTURES / "asking_tools.py", env={"TOOLS": " ".join(TOOLS)})
    return [await each.offers(*TOOLS, "plain_ask") for each in bridges]


def doing(tool, *steps):
    return {"tag": secrets.token_hex(4), "script": {tool: list(steps)}}


async def samples(bridge):
    families = text_string_to_metric_families((await bridge.get("/metrics")).text)
    return [sample for family in families for sample in family.samples]


async def metric(bridges, name, **labels):
    """Its sum on each bridge."""
    return [
        sum(
            each.value
            for each in await samples(bridge)
            if each.name == f"toolbus_{name}" and labels.items() <= each.labels.items()
        )
        for bridge in bridges
    ]


async def calls(bridges, **labels):
    return sum(await metric(bridges, "calls_total", **labels))


async def overview(bridge, window="1h"):
    return (await bridge.get(f"/admin/overview?window={window}")).json()


async def alerts(bridge):
    return {(each["name"], each["tool"]) for each in (await overview(bridge))["alerts"]}


async def eventually(read, wanted):
    async def has_it():
        return await read() == wanted

    await wait_for(has_it)


async def test_calls_add_up_over_bridges_in_metrics_and_every_window(bridges):
    for bridge in bridges:
        for step in ("ok", "ok", "no", "denied"):
            await bridge.call("plain", doing("plain", step))
    await bridges[0].call("plain", {"tag": 1})
    await rpc(bridges[0].url, "tools/call", {"name": "made-up-by-a-caller"})
    errors = {"permission": 2, "tool_error": 2, "validation": 1}
    assert await metric(bridges, "call_duration_seconds_count", tool="plain") == [5, 4]
    for outcome, count in (errors | {"success": 4}).items():
        assert await calls(bridges, tool="plain", outcome=outcome) == count
    assert await metric(bridges, "unknown_tool_calls_total") == [1, 0]
    assert "made-up" not in (await bridges[0].get("/metrics")).text
    for bridge, window in zip(bridges * 2, ("5m", "1h", "24h", "30d"), strict=True):
        seen = await overview(bridge, window)
        (plain,) = (each for each in seen["tools"] if each["tool"] == "plain")
        assert (plain["calls"], plain["failures"], plain["errors"]) == (9, 5, errors)
        assert plain in seen["busiest"] and len(seen["series"]) <= 201
        assert sum(each["calls"] for each in seen["series"]) == seen["health"]["calls"]


@pytest.mark.parametrize("step", ["ok", "sleep 1.1", "bug"])
async def test_repeats_under_a_key_count_once(bridges, step):
    expect_traceback(SCRIPTED_BUG)
    before, arguments = await calls(bridges, tool="keyed"), doing("keyed", step)
    for _ in range(2):
        await asyncio.gather(*(each.call("keyed", arguments, {KEY: step}) for each in bridges * 2))
        assert await calls(bridges, tool="keyed") == before + 1


@pytest.mark.parametrize("think", [0, 1.1])
async def test_a_call_that_asks_through_another_bridge_counts_once(bridges, think):
    async def elicit(*_):
        await asyncio.sleep(think)
        return types.ElicitResult(action="accept", content={"name": "Ada"})

    before = await calls(bridges, tool="plain_ask")
    async with round_robin(bridges) as url, Client(url, elicitation_callback=elicit) as client:
        assert (await client.call_tool("plain_ask", {"tag": "a"})).content[0].text == "Ada"
    assert await calls(bridges, tool="plain_ask") == before + 1


async def test_a_task_outlives_its_bridge_and_so_does_the_history(bridges, module_rig):
    first, gate = await module_rig.bridge().offers("orphan"), module_rig.folder / "gate"
    await first.call("orphan", doing("orphan", "ok"))
    task = await first.call("orphan", doing("orphan", f"until {gate}"), TASKS)
    await first.stop()
    gate.touch()
    for bridge in bridges:

        async def status(bridge=bridge):
            asked = {"taskId": task["taskId"], "_meta": TASKS}
            return (await rpc(bridge.url, "tasks/get", asked))["result"]["status"]

        await eventually(status, "completed")
    assert await calls(bridges, tool="orphan") == 1
    tools = (await overview(bridges[1]))["tools"]
    assert [each["calls"] for each in tools if each["tool"] == "orphan"] == [2]


async def test_what_happens_in_workers_reaches_the_bridges(bridges):
    one = bridges[:1]
    await bridges[0].call("flaky", doing("flaky", "transient"))
    assert await metric(one, "retries_total", tool="flaky") == [2]
    assert await metric(one, "fallbacks_total", tool="flaky") == [1]
    assert (await calls(one, tool="flaky", outcome="success"), await calls(one, tool="spare")) == (
        1,
        0,
    )
    await asyncio.gather(*(bridges[0].call("paced", doing("paced", "ok")) for _ in range(4)))
    assert await metric(one, "turn_wait_seconds_count", tool="paced") == [4]
    assert (await metric(one, "turn_wait_seconds_sum", tool="paced"))[0] > 0
    await bridges[0].call("old", doing("old", "ok"))
    assert await metric(one, "deprecated_calls_total") == [1]
    health = (await overview(bridges[0]))["health"]
    assert health["deprecated_calls"] == 1 / health["calls"]
    registered = await metric(bridges, "registrations_total", result="success")
    assert registered == [health["tools_registered"]] * 2
    for step in ("list", "catalog"):
        assert all(await metric(bridges, "discovery_seconds_count", step=step))


async def test_timeouts_in_a_row_are_counted_across_bridges(bridges):
    for bridge in (*bridges, bridges[0]):
        assert ("timeouts-in-a-row", "slow") not in await alerts(bridge)
        assert error_kind(await bridge.call("slow", doing("slow", "sleep 5"))) == "outcome_unknown"
    assert await metric(bridges, "timeouts_total", tool="slow") == [2, 1]
    assert await metric(bridges, "timeouts_in_a_row", tool="slow") == [3, 3]
    assert ("timeouts-in-a-row", "slow") in await alerts(bridges[1])
    await bridges[1].call("slow", doing("slow", "no"))
    assert await metric(bridges[::-1], "timeouts_in_a_row", tool="slow") == [0, 0]


async def test_an_open_breaker_and_dead_letters_raise_alerts(bridges):
    before = max(await metric(bridges, "dead_letters_total"))
    for _ in range(2):
        await bridges[0].call("brittle", doing("brittle", "transient"))
    await eventually(lambda: metric(bridges, "breaker_open", tool="brittle"), [1, 1])
    assert await metric(bridges, "dead_letters_total") == [before + 2] * 2
    assert await alerts(bridges[1]) >= {("breaker-open", "brittle"), ("new-dead-letters", None)}
    health = (await overview(bridges[1]))["health"]
    assert health["tools_callable"] == health["tools_registered"] - 1


async def test_a_paused_tool_is_not_callable(bridges):
    async with http_client(base_url=bridges[0].base) as http:
        for action, is_callable in (("pause", 0), ("resume", 1)):
            (await http.post(f"/admin/tools/spare/{action}")).raise_for_status()
            await eventually(
                partial(metric, bridges, "tool_callable", tool="spare"), [is_callable] * 2
            )


async def test_versions_changes_and_calls_queued_with_no_worker(bridges, module_rig):
    workers = [
        module_rig.worker("releases/versioned.py", env={"VERSION": v}) for v in ("1.4.0", "1.5.0")
    ]
    await eventually(lambda: metric(bridges, "tool_workers", tool="look"), [2, 2])
    assert await metric(bridges, "definition_changes_total", tool="look") == [2, 2]
    await bridges[0].call("look", {"text": ""}, {"toolbus/version": "^1.4.0"})
    assert (await overview(bridges[0]))["health"]["callers_on_newest"] == 1
    await bridges[0].call("look", {"text": ""}, {"toolbus/version": "~1.4.0"})
    assert (await overview(bridges[0]))["health"]["callers_on_newest"] == 0
    await asyncio.gather(*(each.stop() for each in workers))
    waiting = bridges[0].begin("look", {"text": ""})
    await eventually(lambda: metric(bridges, "queue_depth", tool="look"), [1, 1])
    assert all(await metric(bridges, "queue_age_seconds", tool="look"))
    assert ("queued-with-no-worker", "look") in await alerts(bridges[1])
    waiting.cancel()
    await eventually(lambda: calls(bridges, tool="look", outcome="cancelled"), 1)
    module_rig.worker("releases/versioned.py", env={"VERSION": "1.6.0", "SHAPE": "2.0"})
    await eventually(lambda: metric(bridges, "registrations_total", result="failure"), [2, 2])
    history = (await bridges[1].get("/admin/heartbeats")).json()["workers"]
    assert sorted(each["state"] for each in history) == ["left", "left", "present", "present"]


async def test_otlp_and_the_docs_have_every_metric(bridges, collector):
    await bridges[0].call("paced", doing("paced", "ok"))
    (made,) = await metric(bridges[:1], "calls_total")

    async def pushed():
        sent = collector.metrics.get("toolbus_calls")
        return sent and sum(point.as_double for point in sent.sum.data_points)

    await eventually(pushed, made)
    spreads = collector.metrics["toolbus_call_duration_seconds"].histogram.data_points
    assert sum(sum(point.bucket_counts) for point in spreads) == made
    families = list(text_string_to_metric_families((await bridges[0].get("/metrics")).text))
    assert {each.name for each in families} == collector.metrics.keys()
    page = (ROOT / "docs/reference/metrics.md").read_text()
    for each in families:
        assert f"`{each.name}{'_total' * (each.type == 'counter')}` | {each.type}" in page


@pytest.mark.parametrize("query", ["window=0", "window=31d", "window=soon", "window=nan"])
async def test_a_bad_window_is_refused(bridges, query):
    for path in ("overview", "heartbeats"):
        response = await bridges[0].get(f"/admin/{path}?{query}")
        assert (response.status_code, "1m to 30d" in response.text) == (400, True)


async def test_cost_by_caller_and_a_role_that_only_scrapes(rig):
    with Issuer() as issuer:
        rig.config(
            issuer.toml
            + """
            [roles]
            agent = { tools = ["*"] }
            scraper = { metrics = true }
            [callers]
            ci = { tokens = ["ci"], roles = ["operator"] }
            prometheus = { tokens = ["prometheus"], roles = ["scraper"] }
            """
        )
        rig.worker("observed/costly_tools.py")
        bridge = await rig.bridge(token="ci").offers("spend")
        await bridge.call("spend", {"amount": 2})
        stranger = bearer(issuer.token(sub="someone", roles=["agent"]))
        await bridge.call("spend", {"amount": 3}, headers=stranger)
    seen = await overview(bridge)
    assert seen["cost_by_tool"] == [{"name": "spend", "cost": 5, "calls": 2}]
    dearest, ci = seen["cost_by_caller"]
    assert ("someone" in dearest["name"], dearest["cost"], ci["cost"]) == (True, 3, 2)
    bridge.headers = bearer("prometheus")
    costs = [each for each in await samples(bridge) if each.name == "toolbus_caller_cost_total"]
    assert {each.labels["caller"]: each.value for each in costs} == {"ci": 2, "(other)": 3}
    assert (await bridge.get("/admin/overview")).status_code == 403
