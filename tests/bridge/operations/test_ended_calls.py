"""A call that has ended waits no longer, even where no worker comes to take it off its queue."""

import asyncio

import pytest

from tests.rig import error_kind, wait_for
from tests.rig.clients import http_client

CONFIG = """
[tools]
queued = { max_wait = "1s" }
claimed = {}
capped = { concurrency = 2, rate = "1/h", max_wait = "2h", deadline = "3h" }
capped_read = { concurrency = 2, rate = "1/h", max_wait = "2h", deadline = "3h", idempotent = true }
paused = { concurrency = 2, rate = "1/h", max_wait = "2h", deadline = "3h" }
orphaned = { deadline = "3s", timeout = "1s" }
orphaned_read = { deadline = "3s", timeout = "1s", idempotent = true }
survivor = { max_wait = "5m", deadline = "10m" }
"""


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    return await module_rig.bridge().offers()


@pytest.fixture(scope="module")
async def admin(bridge):
    async with http_client(base_url=f"{bridge.base}/admin") as http:
        yield http


async def serving(rig, bridge, *tools):
    worker = rig.worker("scripted.py", env={"TOOLS": " ".join(tools)})
    await bridge.offers(*tools)
    return worker


async def waiting(admin, tool):
    return (await admin.get("/calls", params={"tool": tool, "state": "waiting"})).json()["live"]


async def held_for_a_turn(bridge, admin, tool):
    """The call's request, and its id."""
    await bridge.call(tool, {"tag": "first"})
    request = bridge.begin(tool, {"tag": "second"})

    async def held():
        return [each["id"] for each in await waiting(admin, tool) if each["until"]]

    return request, (await wait_for(held))[0]


async def is_left_empty(admin, tool):
    async def has_no_calls():
        found = (await admin.get(f"/tools/{tool}")).json()
        return (found["queued"], found["in_progress"], await waiting(admin, tool)) == (0, 0, [])

    return await wait_for(has_no_calls)


async def test_max_wait_after_its_worker_has_stopped(bridge, admin, module_rig):
    await (await serving(module_rig, bridge, "queued")).stop()
    assert error_kind(await bridge.call("queued", {"tag": "t"})) == "unavailable"
    assert await waiting(admin, "queued") == []
    assert await is_left_empty(admin, "queued")


async def test_calls_that_a_killed_worker_held(bridge, admin, module_rig):
    tools = ("claimed", "capped", "capped_read")
    worker = await serving(module_rig, bridge, *tools)
    running = bridge.begin("claimed", {"tag": "t", "script": {"claimed": ["sleep 60"]}})
    held = {tool: await held_for_a_turn(bridge, admin, tool) for tool in tools[1:]}
    await module_rig.noted(tool="claimed")
    worker.kill()
    for tool, (request, call_id) in held.items():
        await admin.post(f"/calls/{call_id}/cancel")
        assert error_kind(await request) == "cancelled"
        assert await waiting(admin, tool) == []
    assert error_kind(await running) == "outcome_unknown"
    assert await waiting(admin, "claimed") == []
    for tool in tools:
        assert await is_left_empty(admin, tool)
        assert (await admin.delete(f"/tools/{tool}")).status_code == 200


async def test_a_paused_tool_whose_new_worker_pulls_nothing(bridge, admin, module_rig):
    worker = await serving(module_rig, bridge, "paused")
    request, call_id = await held_for_a_turn(bridge, admin, "paused")
    await admin.post("/tools/paused/pause")
    worker.kill()
    await (await serving(module_rig, bridge, "paused")).logged("Serving paused")
    await admin.post(f"/calls/{call_id}/cancel")
    assert error_kind(await request) == "cancelled"
    assert await waiting(admin, "paused") == []
    assert await is_left_empty(admin, "paused")


async def test_the_deadline_of_a_call_whose_bridge_was_killed(bridge, admin, module_rig):
    tools = ("orphaned", "orphaned_read", "survivor")
    worker = await serving(module_rig, bridge, *tools)
    doomed = await module_rig.bridge().offers(*tools)
    await worker.stop()
    requests = [doomed.begin(tool, {"tag": "orphan"}) for tool in tools]

    async def are_queued():
        found = (await admin.get("/tools")).json()["tools"]
        return all(each["queued"] for each in found if each["name"] in tools)

    await wait_for(are_queued)
    doomed.kill()
    await asyncio.gather(*requests, return_exceptions=True)
    for tool in tools[:2]:
        assert await is_left_empty(admin, tool)

    async def failures():
        return (await admin.get("/calls", params={"tool": "orphaned"})).json()["finished"]

    (failed,) = await wait_for(failures)
    assert (failed["state"], failed["dead_letter"]) == ("failed", True)
    assert len(await waiting(admin, "survivor")) == 1
    await serving(module_rig, bridge, *tools)
    ran = await module_rig.noted(tag="orphan", event="end")
    assert [each["tool"] for each in ran] == ["survivor"]
