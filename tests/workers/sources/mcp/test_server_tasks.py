"""Tools that their servers run only as tasks, for clients that know nothing of that."""

import asyncio

import pytest

from tests.rig import error_kind, rpc, text, wait_for
from tests.rig.askable import User, said
from tests.rig.clients import TASKS

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
SERVERS = ("older", "newer", "hasty", "both")
both_eras = pytest.mark.parametrize("server", SERVERS[:2])


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config('[tools."*_brief"]\ntimeout = "2s"\nretries = 0')
    servers = {name: module_rig.server("task_server.py", name) for name in SERVERS}
    module_rig.worker(module_rig.write("mcp.json", {"mcpServers": servers}))
    return await module_rig.bridge().offers(*(f"{name}_write" for name in SERVERS))


async def test_no_tool_is_listed_as_needing_a_task(bridge):
    assert (await bridge.tools())["older_write"]["execution"] == {"taskSupport": "forbidden"}


@pytest.mark.parametrize("server", SERVERS)
async def test_a_plain_call_gets_the_result(bridge, module_rig, server):
    result = await bridge.call(f"{server}_write", {"tag": server, "steps": ["sleep 0.3"]})
    assert text(result) == "done" and "related-task" not in str(result)
    assert [each["event"] for each in module_rig.journal(tag=server)] == ["started"]


async def test_an_older_client_gets_a_task_that_only_the_newer_era_has(bridge, module_rig):
    async with User().at(bridge.url, "older") as client:
        assert await said(client, "both_write", tag="twin", steps=["ask"]) == "Ada"
    assert len(module_rig.journal(tag="twin")) == 1


@both_eras
async def test_each_question_reaches_its_own_client_once(bridge, server):
    async def call(name, era):
        async with (user := User(name)).at(bridge.url, era) as client:
            steps = ["sleep 0.5", "ask"]
            assert await said(client, f"{server}_read", tag=name, steps=steps) == name
        assert user.asked == [f"Who is {name}?"]

    await asyncio.gather(call("Ann", "older"), call("Bob", "older"), call("Cy", "newer"))


@both_eras
async def test_status_messages_arrive_as_progress_among_the_servers_own(bridge, server):
    heard = []

    async def on_progress(*progress):
        heard.append(progress)

    # No poll could see the first of these messages.
    steps = ["sleep 1", "say Reading", "say Thinking", "progress 5", "say Writing", "sleep 0.1"]
    async with User().at(bridge.url, "older") as client:
        arguments = {"tag": "told", "steps": steps}
        await client.call_tool(f"{server}_read", arguments, progress_callback=on_progress)
    assert [message for *_, message in heard] == ["Reading", "Thinking", None, "Writing"]
    assert heard[2][:2] == (5, 10)
    assert sorted({value for value, *_ in heard}) == [value for value, *_ in heard]


@both_eras
async def test_a_client_with_tasks_sees_the_status_and_can_cancel(bridge, module_rig, server):
    tag = f"stopped {server}"
    task = await bridge.call(f"{server}_read", {"tag": tag, "steps": ["say Hm", "sleep 60"]}, TASKS)
    params = {"taskId": task["taskId"], "_meta": TASKS}

    async def has_the_message():
        return (await rpc(bridge.url, "tasks/get", params))["result"].get("statusMessage") == "Hm"

    await wait_for(has_the_message)
    await rpc(bridge.url, "tasks/cancel", params)
    await module_rig.noted(event="cancelled", tag=tag)


async def test_a_silent_task_outlasts_its_timeout_but_not_its_deadline(bridge, module_rig):
    async def check(server):
        slow = {"tag": "slow", "steps": ["sleep 3"]}
        assert text(await bridge.call(f"{server}_brief", slow)) == "done"
        endless = {"tag": f"endless {server}", "steps": ["sleep 60"]}
        result = await bridge.call(f"{server}_read", endless, {"toolbus/deadline-seconds": 2})
        assert error_kind(result) == "timeout"
        await module_rig.noted(event="cancelled", tag=endless["tag"])

    await asyncio.gather(check("older"), check("newer"))


@pytest.mark.parametrize("server", SERVERS)
async def test_a_failed_task_gives_its_error(bridge, server):
    call = {"name": f"{server}_write", "arguments": {"tag": "bad", "steps": ["sleep 0.2", "fail"]}}
    error = (await rpc(bridge.url, "tools/call", call))["error"]
    assert error == {"code": 7, "message": "It broke."}


async def test_a_task_that_its_server_cancels_says_why(bridge):
    call = {"name": "newer_write", "arguments": {"tag": "cut", "steps": ["say No time.", "cancel"]}}
    error = (await rpc(bridge.url, "tools/call", call))["error"]
    assert error["message"] == "The server's task has ended as cancelled. No time."


async def test_a_write_whose_task_is_lost_is_unknown_and_not_run_again(bridge, module_rig):
    result = await bridge.call("newer_write", {"tag": "lost", "steps": ["vanish"]})
    assert error_kind(result) == "outcome_unknown"
    assert len(module_rig.journal(event="started", tag="lost")) == 1
