"""A file that holds a server of the official SDK is a worker's target, unchanged."""

import json
import sys

import pytest
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client

from tests.rig import FIXTURES, expect_traceback, text, wait_for
from tests.rig.clients import http_client
from tests.rig.docs import blocks

SHOP = FIXTURES / "servers/shop_server.py"
SERVER = """
from mcp.server import MCPServer
{0} = MCPServer("{1}")
@{0}.tool()
def {1}() -> str:
    return "{1}"
"""
LOW_LEVEL = """
import anyio, click, uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

async def list_tools(ctx, params):
    return types.ListToolsResult(tools=[types.Tool(name="{0}", input_schema={{"type": "object"}})])

async def call_tool(ctx, params):
    return types.CallToolResult(content=[types.TextContent(type="text", text="{0}")])

async def over_stdio(app):
    async with stdio_server() as streams:
        await app.run(*streams, app.create_initialization_options())

@click.command()
def main():
    app = Server("{0}", on_list_tools=list_tools, on_call_tool=call_tool)
    {1}
"""
MAIN = 'if __name__ == "__main__":\n    '
FILES = {
    "unguarded.py": SERVER.format("mcp", "unguarded") + "mcp.run()\nprint('It has returned.')",
    "sibling.py": SERVER.format("mcp", "sibling"),
    "launcher.py": "from sibling import mcp\nmcp.run(transport='sse', port=0)",
    "package/__init__.py": "from package.module import mcp",
    "package/module.py": SERVER.format("mcp", "module"),
    "named.py": SERVER.format("a", "named") + SERVER.format("b", "not_named") + MAIN + "b.run()",
    "run.py": SERVER.format("mcp", "not_run") + SERVER.format("b", "run") + MAIN + "b.run()",
    "usual.py": SERVER.format("part", "unusual") + SERVER.format("mcp", "usual"),
    "web.py": SERVER.format("a", "left")
    + SERVER.format("b", "right")
    + "apps = [a.streamable_http_app(), b.streamable_http_app()]",
    "demo.py": SERVER.format("mcp", "demo") + MAIN + "raise SystemExit('The demo has run.')",
    "factory.py": "def build():" + SERVER.format("s", "built").replace("\n", "\n ") + "return s",
    "low.py": LOW_LEVEL.format("low", "anyio.run(over_stdio, app)") + MAIN + "main()",
    "own_app.py": LOW_LEVEL.format("own_app", "uvicorn.run(app.streamable_http_app(), port=0)"),
}
TARGETS = """unguarded.py launcher.py package.module named.py:a run.py usual.py web.py demo.py
    factory.py:build low.py own_app.py:main"""
SERVED = "unguarded sibling module named run usual left right demo built low own_app"


@pytest.fixture(scope="module")
async def shop(module_rig):
    module_rig.config('[callers.a]\ntokens = ["a"]\n[callers.b]\ntokens = ["b"]')
    worker = module_rig.worker(SHOP, env={"SHOP_KEY": "from the worker"})
    bridge = await module_rig.bridge(token="a").offers("stock.add", "visitors")
    return bridge, worker


def as_client(bridge, **options):
    transport = streamable_http_client(bridge.url, http_client=http_client(headers=bridge.headers))
    return Client(transport, **options)


async def test_callers_share_the_modules_state_with_each_other_and_with_a_toolset(shop):
    bridge, _ = shop
    for count, caller in enumerate("aba", 1):
        headers = {"Authorization": f"Bearer {caller}"}
        assert text(await bridge.call("stock.add", {"item": caller}, headers=headers)) == str(count)
    assert (await bridge.call("visitors"))["structuredContent"] == ["a", "b", "a"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_tool_has_its_lifespan_and_context(shop, module_rig, mode):
    heard = []

    async def hear(*said):
        heard.append(getattr(said[0], "data", said))

    async def answer(_, question):
        return types.ElicitResult(action="accept", content={"size": f"{question.message} Large."})

    options = {"logging_callback": hear, "log_level": "info", "elicitation_callback": answer}
    async with as_client(shop[0], mode=mode, **options) as client:
        found = await client.call_tool("surroundings", progress_callback=hear)
        expected = ["the till", "from the worker", str(module_rig.folder)]
        assert found.structured_content == {"result": expected}
        await wait_for(lambda: set(heard) == {(1, 2, "halfway"), "Mind the step."})
        assert (await client.call_tool("order")).content[0].text == "Which size? Large."
        assert (await client.read_resource("shop://aisle/7")).contents[0].text == "Aisle 7"
        prompt = await client.get_prompt("Give advice", {"item": "hats"})
        assert prompt.messages[0].content.text == "Recommend hats."
        advise = types.PromptReference(type="ref/prompt", name="Give advice")
        completed = await client.complete(advise, {"name": "item", "value": "h"})
        assert completed.completion.values == ["hats"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("code", [-32600, -32601])
async def test_a_tools_own_protocol_error_keeps_its_code(shop, mode, code):
    async with as_client(shop[0], mode=mode) as client:
        with pytest.raises(MCPError, match="Not today") as raised:
            await client.call_tool("refuse", {"code": code})
        assert raised.value.code == code
        assert (await client.read_resource("shop://aisle/1")).contents


async def test_a_tool_that_a_call_adds_is_served(shop):
    bridge, _ = shop
    await bridge.call("begin_sale")
    await bridge.offers("discount")
    assert text(await bridge.call("discount")) == "half"


async def test_a_tool_that_blocks_its_event_loop_does_not_hold_up_the_worker(shop, module_rig):
    bridge, _ = shop
    blocked = bridge.begin("block", {"until": "go"})
    await module_rig.noted(event="blocking")
    assert not (await bridge.call("visitors")).get("isError")
    module_rig.write("go", "")
    assert text(await blocked) == "free"


async def test_a_traceback_reaches_the_log_without_the_calls_secrets(shop):
    bridge, worker = shop
    expect_traceback("mcp.server.mcpserver.exceptions.UnexpectedToolError: ...")
    assert (await bridge.call("log_in", {"password": "correct horse"}))["isError"]
    await worker.logged("PermissionError: *** is wrong")
    assert "shop_server.py" in worker.log and "Trying *** call_id=" in worker.log
    assert "horse" not in worker.log


async def test_the_code_runs_once_and_to_its_end(shop, module_rig):
    _, worker = shop
    assert await worker.stop() == 0
    events = [each["event"] for each in module_rig.journal() if each["event"] != "blocking"]
    assert events == ["imported", "opened", "closed", "finished"]
    assert "The shop is loading." in worker.log


async def test_files_as_people_write_them(rig):
    (rig.folder / "package").mkdir()
    for name, code in FILES.items():
        rig.write(name, code)
    worker = rig.start("worker", *TARGETS.split(), *rig.options)
    bridge = await rig.bridge().offers(*SERVED.split())
    assert sorted(await bridge.tools()) == sorted(SERVED.split())
    for name in SERVED.split():
        assert text(await bridge.call(name)) == name
    assert "Only the MCP server of own_app.py is served" in worker.log
    assert await worker.stop() == 0 and "It has returned." in worker.log


async def test_a_lifespan_that_fails_is_reported_and_tried_again(rig):
    expect_traceback("FileNotFoundError: ...")
    lifespan = "@asynccontextmanager\nasync def up(_):\n    yield open('database').close()"
    server = SERVER.format("mcp", "late").replace('("late")', '("late", lifespan=up)')
    file = rig.write("late.py", f"from contextlib import asynccontextmanager\n{lifespan}{server}")
    worker, bridge = rig.worker(file), rig.bridge()
    await worker.logged("is down: its start raised FileNotFoundError")
    rig.write("database", "")
    await bridge.offers("late")


ENDS_ITSELF = """
import asyncio, sys
from mcp.server import MCPServer
mcp = MCPServer(subscriptions=False)
@mcp.tool()
async def end():
    asyncio.get_running_loop().call_later(1, sys.exit)
"""


async def test_a_server_whose_code_ends_is_reported(rig):
    worker = rig.worker(rig.write("s.py", ENDS_ITSELF))
    await (await rig.bridge().offers("end")).call("end")
    await worker.logged("its code has ended. Restart the worker.")
    assert await worker.stop() == 0


WITH_AUTH = """
from mcp.server import MCPServer
from mcp.server.auth.settings import AuthSettings
auth = AuthSettings(issuer_url="https://example.com", resource_server_url=None)
mcp = MCPServer(auth=auth, token_verifier=object())
"""
ONE = SERVER.format("mcp", "one")


@pytest.mark.parametrize(
    ("target", "code", "words"),
    [
        ("s.py", ONE + "1 / 0", ["ZeroDivisionError", "s.py:7"]),
        ("s.py", ONE + MAIN + "1 / 0; mcp.run()", ["ZeroDivisionError", "s.py:8", "s.py:mcp"]),
        ("s.py", ONE + "raise SystemExit('Set API_KEY.')", ["sys.exit() with 'Set API_KEY.'"]),
        ("s.py:mpc", ONE, ["Did you mean 'mcp'"]),
        ("s.py", SERVER.format("a", "x") + SERVER.format("b", "y"), ["s.py:a s.py:b"]),
        ("s.py", FILES["factory.py"], ["no MCP server", "s.py:main"]),
        ("s.py", WITH_AUTH, ["checks its clients' tokens", "mount it by its URL"]),
        ("s.py", "from fastmcp import FastMCP", [f"{sys.executable} -m pip install fastmcp"]),
        ("s.py", "from mcp.server import Server\nServer('s').list_tools()", ["version 1"]),
    ],
)
async def test_a_file_that_cannot_be_served_stops_the_worker(rig, target, code, words):
    rig.write("s.py", code)
    status, _, said = await rig.run("worker", target, *rig.options)
    assert status == 1 and len(said.splitlines()) == 1 and all(w in said for w in words), said


async def test_a_file_for_sdk_1_is_told_how_to_be_mounted(rig):
    file = rig.write("s.py", "from mcp.server.fastmcp import FastMCP\nmcp = FastMCP()")
    status, _, said = await rig.run("worker", "s.py", *rig.options)
    assert status == 1 and "version 1 of the MCP SDK" in said
    assert json.loads(said[said.index("{") :])["mcpServers"]["server"]["args"] == [str(file)]


async def test_the_guides_example_passes_the_lint(rig):
    rig.write("server.py", blocks("docs/guides/sdk-servers.md", "python")[0])
    status, out, said = await rig.run("lint", "server.py")
    assert status == 0 and "Tools: 1. Errors: 0." in out, out + said


async def test_a_worker_with_only_a_toolset_does_without_the_sdk(rig):
    code = "import sys\nfrom toolbus_workers import Toolset\ntools = Toolset()\n@tools.tool\n"
    code += "def has_sdk() -> bool:\n    return 'mcp' in sys.modules  # Not mcp.run().\n"
    rig.worker(rig.write("plain.py", code), env={"PYTHONUTF8": "1"})  # So it is no fork.
    bridge = await rig.bridge().offers("has_sdk")
    assert text(await bridge.call("has_sdk")) == "false"
