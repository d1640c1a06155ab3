"""`toolbus connect`: a host on stdio, and a bridge behind TLS and a token."""

import asyncio
import contextlib
import json
import sys

import mcp_types as types
import pytest
from mcp import Client, StdioServerParameters

from tests.rig import FIXTURES, TOOLBUS, Process, free_port, info, text, wait_for
from tests.rig.clients import MODERN, TASKS, modern
from tests.rig.processes import clean_environment
from tests.rig.services.authority import LOOPBACK, Authority

OLDER = "2025-11-25"
HELLO = {"protocolVersion": OLDER, "capabilities": {}, "clientInfo": {"name": "", "version": ""}}
CONFIG = """
tls.cert = "ca-bridge.pem"
callers.ann.tokens = ["ann"]
tools.write.risk = 3
tools.search.on_cancel = "stop"
"""
both_eras = pytest.mark.parametrize("era", [OLDER, MODERN])


@pytest.fixture(scope="module")
async def bridge(module_rig):
    rig, port = module_rig, free_port()
    Authority(rig.folder).issue("bridge", LOOPBACK)
    rig.config(CONFIG)
    command = [sys.executable, FIXTURES / "servers/http_server.py", port]
    upstream = rig.adopt(Process(command, rig.folder / "up.log", rig.env))
    bridge = rig.bridge(token="ann")
    bridge.base, bridge.url = (each.replace("http", "https") for each in (bridge.base, bridge.url))
    await upstream.logged("Uvicorn running")
    servers = rig.write(
        "mcp.json", {"mcpServers": {"up": {"url": f"http://127.0.0.1:{port}/modern"}}}
    )
    more = (FIXTURES / "asking_tools.py", FIXTURES / "paying_tools.py", servers)
    rig.worker("scripted.py", *more, env={"TOOLS": "search write"})
    return await bridge.offers("search", "plain_ask", "pay", "up_header")


@pytest.fixture
def command(bridge, module_rig):
    return [*TOOLBUS, "connect", bridge.url, "--tls-ca", str(module_rig.folder / "ca.pem")]


class Host:
    """Speaks JSON-RPC line by line, so that a test sees all that is said."""

    def __init__(self, process, era):
        self.process, self._era = process, era

    def send(self, method, params, number=None):
        if self._era == MODERN and number is not None:
            params = modern(method, params)[1]["params"]
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        message |= {} if number is None else {"id": number}
        self.process.stdin.write(json.dumps(message).encode() + b"\n")

    async def read(self):
        return json.loads(await asyncio.wait_for(self.process.stdout.readline(), 60))

    async def ask(self, method, params):
        self.send(method, params, "asked")
        while (message := await self.read()).get("id") != "asked":
            assert "id" not in message
        return message


@contextlib.asynccontextmanager
async def hosting(command, era, token="ann"):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    env = clean_environment() | {"TOOLBUS_TOKEN": token}
    process = await asyncio.create_subprocess_exec(*command, env=env, limit=2**24, **pipes)
    try:
        host = Host(process, era)
        if era == OLDER:
            assert "result" in await host.ask("initialize", HELLO)
            host.send("notifications/initialized", {})
        yield host
        process.stdin.close()
        _, err = await asyncio.wait_for(process.communicate(), 60)
        assert process.returncode == 0 and b"Traceback" not in err, err
    finally:
        if process.returncode is None:
            process.kill()


def call(tag, *steps, **meta):
    arguments = {"tag": tag, "script": {"search": steps or ["ok"]}}
    return {"name": "search", "arguments": arguments, "_meta": meta}


@both_eras
async def test_progress_questions_and_approval_pass_through(command, module_rig, era):
    asked, progress = [], []

    async def answer(_, params):
        asked.append(params.message)
        if "refused" in params.message:
            return types.ElicitResult(action="decline")
        return types.ElicitResult(
            action="accept", content={"name": "Ada"} if "Who" in params.message else {}
        )

    async def on_progress(done, *_):
        progress.append(done)

    env = clean_environment() | {"TOOLBUS_TOKEN": "ann"}
    server = StdioServerParameters(command=command[0], args=command[1:], env=env)
    mode = "legacy" if era == OLDER else "auto"
    async with Client(server, mode=mode, elicitation_callback=answer) as client:
        assert client.protocol_version == era
        assert "search" in [tool.name for tool in (await client.list_tools()).tools]
        arguments = call("a", "progress 3")["arguments"]
        await client.call_tool("search", arguments, progress_callback=on_progress)
        assert progress == [1, 2, 3]
        assert (await client.call_tool("plain_ask", {"tag": "it"})).content[0].text == "Ada"
        assert not (await client.call_tool("write", {"tag": f"approved {era}"})).is_error
        assert (await client.call_tool("write", {"tag": "refused"})).is_error
    assert f"approved {era}" in asked[1] and not module_rig.journal(tag="refused")


@both_eras
async def test_a_cancelled_call_stops_and_others_go_on(command, module_rig, era):
    async with hosting(command, era) as host:
        host.send("tools/call", call(f"cancel {era}", "sleep 50"), 7)
        await module_rig.noted(tag=f"cancel {era}", event="start")
        big = await host.ask("tools/call", {"name": "up_sized", "arguments": {"size": 2**22}})
        assert len(text(big["result"])) == 2**22
        host.send("notifications/cancelled", {"requestId": 7})
        await module_rig.noted(tag=f"cancel {era}", event="stopped")
        assert text((await host.ask("tools/call", call("é\n")))["result"]) == "search did é\n"


async def test_what_http_wants_in_headers_is_added(command):
    async with hosting(command, MODERN) as host:
        arguments = {"name": "mcp-param-region", "region": "north"}
        answer = await host.ask("tools/call", {"name": "up_header", "arguments": arguments})
        assert text(answer["result"]) == "north"
        task = (await host.ask("tools/call", call("task", "sleep 2", **TASKS)))["result"]["taskId"]
        assert "result" in await host.ask("tasks/get", {"taskId": task, "_meta": TASKS})
        unknown = await host.ask("tools/call", {"name": "né\n"})
        assert unknown["error"]["code"] == types.INVALID_PARAMS


@both_eras
async def test_a_cancellation_that_crosses_the_answer_takes_it_back(command, era):
    params = {"name": "pay", "arguments": {"tag": f"crossed {era}", "seconds": 0.5}}
    async with hosting(command, era) as host:
        unread = await host.ask("tools/call", params)
        host.send("notifications/cancelled", {"requestId": "asked"})
    async with hosting(command, era) as host:
        again = (await host.ask("tools/call", params))["result"]
    assert info(again)["repeat"] and text(again) == text(unread["result"])


async def test_bad_lines_and_a_wrong_token_are_answered(command):
    async with hosting(command, MODERN, token="wrong") as host:
        host.process.stdin.write(b"{\n\n[]\n")
        assert [(await host.read())["error"]["code"] for _ in range(2)] == [-32700, -32600]
        host.process.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping", "params": [1]}\n')
        assert (await host.read())["error"]["code"] == -32600
        refusal = (await host.ask("tools/list", {}))["error"]["message"]
        assert "token is not valid. Give another with --token" in refusal


@both_eras
async def test_a_host_hears_of_new_tools(command, module_rig, era):
    async with hosting(command, era) as host:
        if era == MODERN:
            host.send("subscriptions/listen", {"notifications": {"toolsListChanged": True}}, 1)
            assert "acknowledged" in (await host.read())["method"]
        module_rig.worker("scripted.py", env={"TOOLS": f"new-{era}"})
        assert (await host.read())["method"] == "notifications/tools/list_changed"


async def test_a_session_outlives_its_bridge(command, bridge, module_rig):
    async with hosting(command, OLDER) as host:
        lost = asyncio.ensure_future(host.ask("tools/call", call("lost", "sleep 5")))
        await module_rig.noted(tag="lost")
        bridge.kill()
        assert "may have taken effect" in (await lost)["error"]["message"]
        assert "Cannot reach" in (await host.ask("ping", {}))["error"]["message"]
        bridge.start()
        assert (await host.read())["method"] == "notifications/tools/list_changed"
        await wait_for(bridge.is_ready)
        assert text((await host.ask("tools/call", call("back")))["result"]) == "search did back"
