"""Questions, logs and progress, for every pairing of eras, on two bridges behind a proxy."""

import asyncio

import mcp_types as types
import pytest
from mcp import Client, MCPError

from tests.rig import rpc, text, wait_for
from tests.rig.proxy import round_robin

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
ANSWERS = {CAPABILITIES: {"elicitation": {}, "sampling": {}, "roots": {}}}
ADA = {"action": "accept", "content": {"name": "Ada"}}


@pytest.fixture(scope="module")
async def bridges(module_rig):
    rig = module_rig
    servers = {
        "newer": rig.server("sdk_server.py"),
        "older": rig.server("sdk_server.py", "older"),
        "isolated": rig.server("sdk_server.py", "older", isolate=True),
    }
    rig.config('[bridge]\ntask_after = "500ms"')
    rig.worker(rig.write("mcp.json", {"mcpServers": servers}))
    for _ in range(2):
        rig.worker("asking_tools.py")
    tools = [f"{name}_ask" for name in (*servers, "own")]
    return [await each.offers(*tools) for each in [rig.bridge(), rig.bridge()]]


@pytest.fixture(scope="module")
async def url(bridges):
    async with round_robin(bridges) as url:
        yield url


def answering(server, mode, name="Ada", heard=None, think=0):
    async def elicit(_, params):
        if heard is not None:
            heard.append(params.message)
        await asyncio.sleep(think)
        return types.ElicitResult(action="accept", content={"name": name})

    async def sample(*_):
        content = types.TextContent(text="hello")
        return types.CreateMessageResult(role="assistant", content=content, model="none")

    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri="file:///home")])

    callbacks = {"sampling_callback": sample, "list_roots_callback": roots}
    return Client(server, mode=mode, elicitation_callback=elicit, **callbacks)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("server", ["newer", "older", "own"])
async def test_every_pairing_of_client_and_server(url, mode, server):
    async with answering(url, mode) as client:
        result = await client.call_tool(f"{server}_ask", {"tag": "t"})
    assert result.content[0].text == "Ada hello file:///home"
    assert result.meta["toolbus/call"]["attempts"] == 1


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_over_stdio_and_from_a_plain_function(bridges, module_rig, mode):
    server = module_rig.stdio("bridge", "--stdio", *module_rig.options)
    async with answering(server, mode) as client:
        assert (await client.call_tool("plain_ask", {"tag": "t"})).content[0].text == "Ada"


async def test_the_time_to_answer_is_not_part_of_the_timeout(url):
    async with answering(url, "auto", think=3) as client:
        assert not (await client.call_tool("own_ask", {"tag": "slow"})).is_error


@pytest.mark.parametrize("server", ["newer", "own", "isolated", "older"])
async def test_a_question_reaches_only_its_own_caller(url, server):
    async def call(name, mode):
        heard = []
        async with answering(url, mode, name, heard) as client:
            try:
                result = await client.call_tool(f"{server}_ask", {"tag": name, "delay": 1})
            except MCPError as error:
                return heard, str(error)
        return heard, result.content[0].text

    outcomes = await asyncio.gather(call("Ann", "auto"), call("Bob", "legacy"))
    for name, (heard, said) in zip(("Ann", "Bob"), outcomes, strict=True):
        assert heard in ([], [f"Who is {name}?"]) and (not heard or said.startswith(name))
    refused = [said for heard, said in outcomes if not heard]
    assert bool(refused) == (server == "older"), outcomes
    assert all("cannot tell which caller" in said for said in refused)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_that_cannot_answer_is_not_asked(url, mode):
    async with Client(url, mode=mode) as client:
        result = await client.call_tool("own_ask", {"tag": "mute"})
    assert result.is_error and "does not offer" in result.content[0].text


async def test_a_round_belongs_to_its_request_and_is_no_outcome(bridges, module_rig):
    meta = ANSWERS | {"toolbus/idempotency-key": "k"}
    call = {"name": "own_ask", "arguments": {"tag": "keyed"}, "_meta": meta}
    first, again = [(await rpc(each.url, "tools/call", call))["result"] for each in bridges]
    assert first["resultType"] == "input_required" and again == first
    reply = call | {"requestState": first["requestState"], "inputResponses": {"1": ADA}}
    for wrong in ({"arguments": {"tag": "other"}}, {"requestState": first["requestState"][::-1]}):
        assert (await rpc(bridges[0].url, "tools/call", reply | wrong))["error"]["code"] == -32602
    second = (await rpc(bridges[1].url, "tools/call", reply))["result"]
    assert second["inputRequests"]["1"]["method"] == "sampling/createMessage"
    assert len(module_rig.journal(tag="keyed")) == 1


async def test_a_task_asks_through_its_status(bridges):
    extension = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
    meta = {CAPABILITIES: {"elicitation": {}, **extension}}
    task = await bridges[0].call("own_ask", {"tag": "task", "delay": 1}, meta)
    params = {"taskId": task["taskId"], "_meta": meta}

    async def has(status):
        got = (await rpc(bridges[1].url, "tasks/get", params))["result"]
        return got["status"] == status and got

    (key,) = (await wait_for(lambda: has("input_required")))["inputRequests"]
    await rpc(bridges[0].url, "tasks/update", params | {"inputResponses": {key: ADA}})
    assert "sampling" in text((await wait_for(lambda: has("completed")))["result"])


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("server", ["newer", "older", "own"])
async def test_logs_and_progress_arrive_in_order_at_the_callers_level(url, mode, server):
    heard = []

    async def on_log(message):
        heard.append(message.data)

    async def on_progress(progress, *_):
        heard.append(progress)

    async with Client(url, mode=mode, logging_callback=on_log, log_level="info") as client:
        if mode == "legacy":
            await client.set_logging_level("info")
        await client.call_tool(f"{server}_chatter", progress_callback=on_progress)
    assert heard == [1, "info", 2, "error", 3]
