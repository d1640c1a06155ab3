"""A caller's budget holds across bridges, and every cost counts once."""

import asyncio
import re

import pytest

from tests.rig import error_kind, info, rpc, text, wait_for
from tests.rig.clients import TASKS, bearer

CALLERS = ("spender", "burst", "retrier", "leaver", "tasker", "brief", "raised", "idle")
CONFIG = """
[bridge]
task_after = "100ms"
[tools.read]
idempotent = true
backoff = "1ms"
[roles.metered]
tools = ["*"]
budget = "10/day"
[callers]
ops = { tokens = ["ops"], roles = ["operator"] }
""" + "".join(f'{name} = {{ tokens = ["{name}"], roles = ["metered"] }}\n' for name in CALLERS)
CONFIG = CONFIG.replace('["brief"],', '["brief"], budget = "1/2s",')


@pytest.fixture(scope="module")
async def bridges(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("scripted.py", env={"TOOLS": "read write"})
    started = [module_rig.bridge(token="ops") for _ in range(2)]
    return [await each.offers("read", "write") for each in started]


def spend(bridge, caller, *steps, tool="read", meta=None):
    return bridge.begin(tool, {"tag": caller, "script": {tool: steps}}, meta, bearer(caller))


async def has_left(bridge, caller, amount):
    async def is_so():
        budgets = (await bridge.get("/admin/overview")).json()["budgets"]
        return {each["caller"]: each["left"] for each in budgets}[caller] == amount

    await wait_for(is_so)


async def test_a_spent_budget_refuses_new_calls_and_still_serves_repeats(bridges, module_rig):
    keyed = {"tool": "write", "meta": {"toolbus/idempotency-key": "k"}}
    first = await spend(bridges[0], "spender", "cost 6", **keyed)
    assert info(first)["budget"] == {
        "amount": 10,
        "left": 4,
        "renews_in": pytest.approx(86400, 0.1),
    }
    assert info(await spend(bridges[1], "spender", "cost 6", **keyed))["repeat"]
    assert info(await spend(bridges[1], "spender", "cost 4"))["budget"]["left"] == 0
    for bridge in bridges:
        refused = await spend(bridge, "spender", "ok")
        assert error_kind(refused) == "rate_limit"
        assert 86000 < info(refused)["error"]["retry_after"] < 86400
        assert "your budget of 10 is spent; it did not run; call no tool until" in text(refused)
    assert text(await spend(bridges[1], "spender", "cost 6", **keyed)) == "write did spender"
    assert len(module_rig.journal(tag="spender", event="start")) == 2
    assert "budget" not in info(await spend(bridges[0], "ops", "cost 50"))
    _, out, _ = await module_rig.run("status", "--url", bridges[0].base, "--token", "ops")
    assert ["spender", "0", "10"] in [line.split()[:3] for line in out.splitlines()]


async def test_a_burst_on_two_bridges_does_not_run_past_the_budget(bridges, module_rig):
    calls = (spend(bridges[n % 2], "burst", "cost 1 sleep 0.1") for n in range(40))
    kinds = [error_kind(result) for result in await asyncio.gather(*calls)]
    assert (kinds.count(None), kinds.count("rate_limit")) == (10, 30)
    assert len(module_rig.journal(tag="burst", event="start")) == 10


async def test_failed_attempts_count(bridges):
    failed = await spend(bridges[0], "retrier", "cost 1 transient", "cost 2 denied")
    assert (error_kind(failed), info(failed)["budget"]["left"]) == ("permission", 7)


async def test_calls_whose_caller_has_left_count(bridges, module_rig):
    for started, (tool, left) in enumerate((("read", 8), ("write", 6)), 1):
        call = spend(bridges[0], "leaver", f"cost 2 gone {tool}-gate", tool=tool)
        await module_rig.noted(started, tag="leaver", event="start")
        call.cancel()
        await module_rig.noted(tag="leaver", event="stopped" if tool == "read" else "caller left")
        module_rig.write(f"{tool}-gate", "")
        await has_left(bridges[1], "leaver", left)


async def test_a_task_counts_once_also_if_its_bridge_has_died(bridges, module_rig):
    doomed = await module_rig.bridge(token="ops").offers("write")
    tasks = [
        await spend(bridge, "tasker", "cost 3 until done", tool="write", meta=TASKS)
        for bridge in (doomed, bridges[0])
    ]
    doomed.kill()
    module_rig.write("done", "")
    await has_left(bridges[1], "tasker", 7)
    for bridge in bridges:
        for task in tasks:

            async def is_done(bridge=bridge, task=task):
                params = {"taskId": task["taskId"], "_meta": TASKS}
                answer = await rpc(bridge.url, "tasks/get", params, bearer("tasker"))
                return answer["result"]["status"] == "completed"

            await wait_for(is_done)
    await has_left(bridges[1], "tasker", 4)
    assert info(await spend(bridges[0], "tasker", "cost 1"))["budget"]["left"] == 3


async def test_status_gives_no_renewal_for_a_budget_that_is_unused(bridges, module_rig):
    _, out, _ = await module_rig.run("status", "--url", bridges[0].base, "--token", "ops")
    assert re.search(r"\n +idle +10 +10 +-\n", out)


async def test_a_caller_that_comes_back_when_it_was_told_to_is_served(bridges):
    await spend(bridges[0], "brief", "cost 1")
    await asyncio.sleep(info(await spend(bridges[1], "brief", "ok"))["error"]["retry_after"] + 0.01)
    assert not error_kind(await spend(bridges[1], "brief", "ok"))


async def test_a_budget_that_is_raised_in_the_file_holds_at_once(bridges, module_rig):
    await spend(bridges[0], "raised", "cost 10")
    module_rig.config(CONFIG.replace('["raised"],', '["raised"], budget = "15/day",'))
    await has_left(bridges[0], "raised", 5)
    assert info(await spend(bridges[0], "raised", "cost 1"))["budget"]["left"] == 4
