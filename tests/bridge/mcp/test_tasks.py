"""The MCP tasks extension."""

import json

import pytest

from tests.rig import error_kind, rpc, text, wait_for
from tests.rig.clients import TASKS, http_client, modern


@pytest.fixture(scope="module")
async def bridges(module_rig):
    config = '[bridge]\ntask_after = "1s"\n[tools.read]\nidempotent = true\n'
    module_rig.config(config + '[tools.single]\nconcurrency = 1\nmax_wait = "100ms"')
    module_rig.worker("scripted.py", env={"TOOLS": "read write single"})
    return [await each.offers("write") for each in [module_rig.bridge(), module_rig.bridge()]]


async def start(bridge, tool, tag, step=None):
    task = await bridge.call(tool, {"tag": tag, "script": {tool: [step or f"until {tag}"]}}, TASKS)
    assert (task["resultType"], task["status"]) == ("task", "working")
    return task["taskId"]


async def ask(bridge, verb, task_id, meta=TASKS):
    return await rpc(bridge.url, f"tasks/{verb}", {"taskId": task_id, "_meta": meta})


async def ended(bridge, task_id):
    async def has_ended():
        task = (await ask(bridge, "get", task_id))["result"]
        return task["status"] != "working" and task

    return await wait_for(has_ended)


async def test_a_task_outlives_its_bridge(bridges, module_rig):
    doomed = await module_rig.bridge().offers("write")
    task_id = await start(doomed, "write", "long")
    doomed.kill()
    task = (await ask(bridges[0], "get", task_id))["result"]
    assert (task["resultType"], task["status"], task["ttlMs"]) == (
        "complete",
        "working",
        86_400_000,
    )
    module_rig.write("long", "")
    task = await ended(bridges[1], task_id)
    assert (task["status"], text(task["result"])) == ("completed", "write did long")
    assert task["lastUpdatedAt"] > task["createdAt"]
    assert len(module_rig.journal(tag="long", event="start")) == 1


async def test_a_quick_call_and_a_client_without_the_extension_get_a_plain_result(bridges):
    assert text(await bridges[0].call("read", {"tag": "quick"}, TASKS)) == "read did quick"
    slow = {"tag": "slow", "script": {"read": ["sleep 1.3"]}}
    assert text(await bridges[0].call("read", slow)) == "read did slow"


async def test_cancel_on_another_bridge(bridges, module_rig):
    read, write = [await start(bridges[0], tool, f"stop {tool}") for tool in ("read", "write")]
    for task_id in (read, write):
        assert (await ask(bridges[1], "cancel", task_id))["result"]["resultType"] == "complete"
    assert (await ended(bridges[0], read))["status"] == "cancelled"
    # It was stopped halfway, which `cancelled` would hide.
    assert error_kind((await ended(bridges[0], write))["result"]) == "outcome_unknown"
    assert len(module_rig.journal(event="stopped")) == 2


async def test_a_task_waits_beyond_max_wait_and_can_be_cancelled_meanwhile(bridges, module_rig):
    first = await start(bridges[0], "single", "first")
    waiting, dropped = [
        await start(bridges[0], "single", tag, "ok") for tag in ("waits", "dropped")
    ]
    await ask(bridges[1], "cancel", dropped)
    assert (await ended(bridges[1], dropped))["status"] == "cancelled"
    module_rig.write("first", "")
    for task_id in (first, waiting):
        assert not (await ended(bridges[1], task_id))["result"]["isError"]
    assert not (await bridges[0].call("single", {"tag": "last"}, TASKS)).get("isError")
    assert not module_rig.journal(tag="dropped")


@pytest.mark.parametrize("verb", ["get", "update", "cancel"])
async def test_protocol_errors(bridges, verb):
    for unknown in ("0" * 44, "*"):
        assert (await ask(bridges[0], verb, unknown))["error"]["code"] == -32602
    assert (await ask(bridges[0], verb, "0", meta={}))["error"]["code"] == -32021
    discovered = (await rpc(bridges[0].url, "server/discover", {}))["result"]
    assert "io.modelcontextprotocol/tasks" in discovered["capabilities"]["extensions"]


async def test_a_listening_client_hears_of_its_tasks_on_any_bridge(bridges, module_rig):
    task_id = await start(bridges[0], "write", "heard")
    wanted = {"notifications": {"taskIds": [task_id, "0" * 44]}, "_meta": TASKS}
    headers, body = modern("subscriptions/listen", wanted)
    async with (
        http_client() as http,
        http.stream("POST", bridges[1].url, headers=headers, json=body) as response,
    ):
        lines = response.aiter_lines()
        heard = (json.loads(line[5:]) async for line in lines if line.startswith("data:"))
        assert (await anext(heard))["params"]["notifications"] == {"taskIds": [task_id]}
        assert (await anext(heard))["params"]["status"] == "working"
        module_rig.write("heard", "")
        last = await anext(heard)
    assert last["method"] == "notifications/tasks"
    assert (last["params"]["taskId"], last["params"]["status"]) == (task_id, "completed")
    assert last["params"]["result"] == (await ended(bridges[0], task_id))["result"]
