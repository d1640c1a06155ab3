"""With five faults on the bus at once, the CLI names each cause within two commands."""

import json
import re

import pytest

from tests.rig import free_port
from tests.rig.setups.faults import (
    CRASHING,
    FULL_QUEUE,
    HEALTHY,
    NO_WORKER,
    OPEN_BREAKER,
    THROTTLED,
    stage_faults,
)

# Its health, the cause that `status` gives, and the cause of a call that it holds up or fails.
FAULTS = {
    NO_WORKER: (
        "no worker",
        "No worker serves invoice. 1 call has been queued",
        "No worker serves",
    ),
    THROTTLED: ("throttled", "the shared rate limit maps of 6/h", "its turn under the shared rate"),
    CRASHING: ("failing", "3 calls failed. The last one hit a temporary fault (its server", "lost"),
    OPEN_BREAKER: ("breaker open", "breaker is open after 2 failures", "circuit breaker is open"),
    FULL_QUEUE: ("queue full", "refuses more. render is at its concurrency limit", "no room"),
}


@pytest.fixture(scope="module")
async def faults(module_rig):
    return await stage_faults(module_rig)


@pytest.fixture(scope="module")
def toolbus(module_rig, faults):
    return lambda *args: module_rig.run(*args, "--url", faults.bridge.base)


async def test_status_names_every_cause(toolbus):
    code, out, err = await toolbus("status")
    assert (code, err) == (3, "")
    assert out.startswith("Unhealthy. 5 of 6 tools need attention.\n")
    for tool, (health, cause, _) in FAULTS.items():
        assert cause in re.search(rf"\n  {tool} +{health} .*\n(.*)", out)[1]
    assert HEALTHY not in out
    for figure in ("Tools callable", "Success rate", "Mean latency", "Errors", "newest", "deprec"):
        assert figure in out


async def test_calls_gives_the_cause_under_each_call(toolbus, faults):
    code, out, err = await toolbus("calls")
    assert (code, err) == (0, "")
    for tool, (*_, cause) in FAULTS.items():
        assert cause in re.search(rf"{faults.calls[tool]}\n(?:\S.*\n)* +(.*)", out)[1]
    assert out.endswith("1 running, 6 waiting.\n")


async def test_one_call_and_one_tool(toolbus, faults):
    _, out, _ = await toolbus("calls", faults.calls[CRASHING])
    assert out.startswith("crm_lookup 1.0.0: failed (outcome_unknown)\n")
    assert "(its server was lost); it may have taken effect." in out
    assert f"toolbus dead replay {faults.calls[CRASHING]} --force" in out
    assert "Attempt 1: crm_lookup hit a temporary fault (its server was lost)." in out
    code, out, _ = await toolbus("status", OPEN_BREAKER)
    assert code == 3
    assert re.search(r"breaker +open until \S+, 2 failures in a row", out)
    assert re.search(r"breaker_failures +2, from \[tools.weather\] in the worker's file", out)
    assert re.search(r'breaker_cooldown +"\d+s", from', out)


async def test_status_all_names_the_workers_that_can_be_drained(toolbus):
    (worker,) = json.loads((await toolbus("status", "--json"))[1])["workers"]
    assert re.search(rf"Workers\n +{worker['id']} +serving", (await toolbus("status", "--all"))[1])


async def test_json_and_exit_codes_for_scripts(toolbus, module_rig):
    code, out, _ = await toolbus("status", "--json")
    found = json.loads(out)
    assert (code, found["healthy"], len(found["workers"])) == (3, False, 1)
    assert {each["name"]: each["health"].replace("_", " ") for each in found["tools"]} == {
        HEALTHY: "healthy",
        **{tool: health for tool, (health, *_) in FAULTS.items()},
    }
    assert (await toolbus("status", HEALTHY))[0] == 0
    code, _, err = await toolbus("status", "serach")
    assert code == 1 and "Did you mean 'search'" in err
    code, _, err = await module_rig.run("status", "--url", f"127.0.0.1:{free_port()}")
    assert code == 1 and "Cannot reach a bridge" in err


async def test_follow_shows_a_call_wait_and_be_cancelled(toolbus, module_rig, faults):
    url, call_id = faults.bridge.base, faults.calls[NO_WORKER]
    following = module_rig.start("calls", "-f", "--json", "--tool", "inv*", "--url", url)
    await following.logged(call_id)
    code, out, _ = await toolbus("calls", "cancel", call_id)
    assert (code, out) == (0, f"{call_id}: invoice was cancelled; it did not run.\n")
    await following.logged(call_id, 2)
    states = [json.loads(line)["state"] for line in following.log.splitlines()]
    assert states == ["waiting", "cancelled"]
    code, _, err = await toolbus("calls", "cancel", call_id)
    assert code == 1 and "no longer under way" in err
