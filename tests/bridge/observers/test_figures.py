"""The overview's figures and the list of callers say what happened, and what they lack."""

import asyncio
import json
from datetime import datetime

import pytest

from tests.rig import info, rpc, wait_for
from tests.rig.clients import TASKS, bearer, http_client
from tests.rig.older import OlderClient
from tests.rig.services.issuer import Issuer
from tests.rig.setups.figures import KEY, doing, start, store_as_an_older_bridge

ADA, NIGHTLY = bearer("ada"), bearer("nightly")


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
async def bridge(module_rig, issuer):
    return await start(module_rig, issuer.toml)


async def admin(bridge, path):
    return (await bridge.get(f"/admin/{path}")).json()


async def counts(bridge, tool, window="1h"):
    tools = (await admin(bridge, f"overview?window={window}"))["tools"]
    return next((each for each in tools if each["tool"] == tool), None)


async def callers(bridge, query=""):
    return {e["caller"]: e for e in (await admin(bridge, f"callers?{query}"))["callers"]}


async def cancel(bridge, task):
    async with http_client(headers=bridge.headers, base_url=bridge.base) as http:
        (await http.post(f"/admin/calls/{task['taskId']}/cancel")).raise_for_status()


async def test_the_time_before_the_first_bridge_is_unrecorded_and_has_no_figures(bridge):
    seen = await admin(bridge, "overview")
    health, series = seen["health"], seen["series"]
    assert 3400 < health["unrecorded_seconds"] < 3660
    assert (health["success_rate"], health["callers_on_newest"]) == (None, None)
    assert series[1]["unrecorded_seconds"] == seen["step_seconds"]
    in_steps = sum(each["unrecorded_seconds"] for each in series)
    assert in_steps == pytest.approx(health["unrecorded_seconds"], abs=0.2)
    recorded = datetime.fromisoformat(seen["until"]) - datetime.fromisoformat(seen["since"])
    assert in_steps < recorded.total_seconds()


async def test_percentiles_agree_with_the_calls_of_two_bridges(bridge, module_rig):
    other = await module_rig.bridge(token="root").offers("lookup")
    calls = (
        each.call("lookup", doing("lookup", "sleep 0.26", f"{each.port} {number}"))
        for each in (bridge, other)
        for number in range(15)
    )
    await asyncio.gather(*calls)
    await other.stop()

    async def listed():
        finished = (await admin(bridge, "calls?tool=lookup"))["finished"]
        return len(finished) == 30 and sorted(each["seconds"] for each in finished)

    await wait_for(listed)
    took = await listed()
    for window in ("5m", "24h", "30d"):
        tool = await counts(bridge, "lookup", window)
        assert (tool["calls"], tool["rough"], tool["slowest_seconds"]) == (30, False, took[-1])
        assert took[0] <= tool["p95_seconds"] <= took[-1]
        assert tool["p95_seconds"] == pytest.approx(took[28], rel=0.1)
        series = (await admin(bridge, f"overview?window={window}"))["series"]
        for point in (each for each in series if each["calls"]):
            assert took[0] <= point["p50_seconds"] <= point["p99_seconds"] <= took[-1]


async def test_a_repeat_is_counted_apart_from_its_call(bridge, module_rig):
    for _ in range(3):
        await bridge.call("pay", doing("pay", "ok", "keyed"), {KEY: "once"}, ADA)
    gate, client = module_rig.folder / "paid", await OlderClient.of(bridge)
    first = client.begin(bridge, "pay", arguments := doing("pay", f"until {gate}", "left"))
    await module_rig.noted(tag="left")
    await client.cancel(bridge, first)
    await first
    gate.touch()
    assert info(await bridge.call("pay", arguments))["repeat"]
    pay = await counts(bridge, "pay")
    assert (pay["calls"], pay["repeats"]) == (2, 3)
    assert (await admin(bridge, "overview?window=7d"))["health"]["repeats"] == 3
    assert 'toolbus_repeats_total{tool="pay"} 3' in (await bridge.get("/metrics")).text
    listed = await callers(bridge)
    assert (listed["ada"]["calls"], listed["ada"]["repeats"], listed["root"]["repeats"]) == (
        1,
        2,
        1,
    )


async def test_queued_calls_show_and_a_cancelled_one_is_no_failure(bridge, module_rig):
    gate = module_rig.folder / "single"
    tasks = []
    for tag in "abc":
        tasks.append(await bridge.call("single", doing("single", f"until {gate}", tag), TASKS, ADA))
        await module_rig.noted(tag="a")
    name, ada = next(iter((await callers(bridge)).items()))
    assert (name, ada["queued"], ada["in_progress"]) == ("ada", 2, 1)
    await cancel(bridge, tasks[2])
    gate.touch()
    await bridge.call("single", {"tag": 1}, headers=ADA)
    await rpc(bridge.url, "tools/call", {"name": "gone"}, ADA)

    async def all_have_ended():
        return (await counts(bridge, "single"))["calls"] == 4

    await wait_for(all_have_ended)
    seen, single = await admin(bridge, "overview?window=24h"), await counts(bridge, "single")
    assert (single["failures"], single["cancelled"], single["errors"]) == (1, 1, {"validation": 1})
    health = seen["health"]
    assert (health["cancelled"], health["unknown_tool_calls"]) == (1, 1)
    assert health["success_rate"] == (health["calls"] - 2) / (health["calls"] - 1)
    assert [sum(each[key] for each in seen["series"]) for key in ("failures", "cancelled")] == [
        1,
        1,
    ]
    ada = (await callers(bridge))["ada"]
    assert (ada["failures"], ada["cancelled"], ada["queued"]) == (1, 1, 0)


async def test_each_caller_has_its_terms_and_its_budget(bridge, issuer):
    await bridge.call("spend", {"amount": 25}, headers=NIGHTLY)
    stranger = bearer(issuer.token(sub="someone", roles=["batch"]))
    await bridge.call("spend", {"amount": 2}, headers=stranger)
    listed = await callers(bridge, "find=LOW+batch")
    idle, nightly, someone = listed.pop("idle"), listed.pop("nightly"), *listed.values()
    terms = {"roles": ["batch"], "share": 1, "priority": "low", "calls_per_second": 10, "burst": 5}
    terms["max_result"] = None
    assert idle["terms"] == nightly["terms"] == someone["terms"] == terms
    budgets = [each["budget"] for each in (idle, nightly, someone)]
    assert [(e["spent"], e["left"], bool(e["renews"])) for e in budgets] == [
        (0, 20, False),
        (25, 0, True),
        (2, 18, True),
    ]
    assert (idle["calls"], nightly["cost"]) == (0, 25)
    page = await admin(bridge, "callers?find=batch&limit=1")
    assert (len(page["callers"]), page["matching"], page["total"]) == (1, 3, 5)


@pytest.mark.parametrize("query", ["window=0", "limit=0", "caller=ada", f"find={'x' * 257}"])
async def test_a_bad_query_for_callers_is_refused(bridge, query):
    assert (await bridge.get(f"/admin/callers?{query}")).status_code == 400


async def test_what_an_older_bridge_stored_is_marked_in_the_api_and_the_cli(bridge, module_rig):
    assert (await admin(bridge, "overview"))["health"]["warnings"] == []
    await store_as_an_older_bridge(module_rig, "legacy", "former", age=0)
    legacy = await counts(bridge, "legacy")
    assert (legacy["p95_seconds"], legacy["rough"], legacy["slowest_seconds"]) == (
        0.011,
        True,
        None,
    )
    former = (await callers(bridge))["former"]
    assert (former["calls"], former["failures"], former["terms"]) == (10, None, None)
    remote = ("--url", bridge.base, "--token", "root")
    said = " ".join((await module_rig.run("status", *remote))[1].split())
    for part in ("~11 ms", "stored without detail", "No bridge recorded", "Cancelled 1 call"):
        assert part in said
    status, said, _ = await module_rig.run("callers", *remote)
    assert status == 0
    for part in (
        "former 10 unknown unknown",
        "nightly 1 low 10/s - 25 0 20",
        "ada 3 high - 1MB - - -",
    ):
        assert part in " ".join(said.split())
    found = json.loads((await module_rig.run("callers", "--find", "ADA", "--json", *remote))[1])
    assert [each["caller"] for each in found["callers"]] == ["ada"]
