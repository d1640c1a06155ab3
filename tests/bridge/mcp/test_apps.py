"""MCP Apps of mounted servers."""

import contextlib
import json

import pytest
from mcp import Client, MCPError
from mcp.client import advertise
from mcp.client.streamable_http import streamable_http_client

from tests.rig import error_kind, info, rpc, text, wait_for
from tests.rig.clients import bearer, http_client
from toolbus_bridge.mcp.sessions import new_session_id, read_session_id

UI, SETTINGS = "io.modelcontextprotocol/ui", {"mimeTypes": ["text/html;profile=mcp-app"]}
SHOWS_APPS = {"io.modelcontextprotocol/clientCapabilities": {"extensions": {UI: SETTINGS}}}
CONFIG = """
roles.all = { tools = ["*"], operator = true }
roles.east = { tools = ["east*"] }
roles.looks = { tools = ["clock.library", "clock_show", "east*", "west.library"] }
callers.ann = { tokens = ["ann"], roles = ["all"] }
callers.seeker = { tokens = ["seeker"], roles = ["all"], search_mode = true }
callers.east = { tokens = ["east"], roles = ["east"] }
callers.looks = { tokens = ["looks"], roles = ["looks"] }
"""
PAGE = "ui://east-west-north/app.html"


def with_app(*names):
    page = {"ui": {"resourceUri": PAGE}, "ui/resourceUri": PAGE}
    tools = [{"name": "open", "_meta": page}, *({"name": name} for name in names)]
    return {"tools": tools, "resources": []}


SERVERS = {
    "east": (with_app("refresh", "erase"), {}),
    "west": (with_app("refresh", "erase"), {"exclude": ["erase"]}),
    "north": (with_app("lookup"), {}),
    "bare": ({"tools": [{"name": "lookup"}]}, {"prefix": ""}),
    "plain": ({"tools": [{"name": "sum"}]}, {}),
}


@pytest.fixture(scope="module")
async def bridge(module_rig):
    rig = module_rig
    rig.config(CONFIG)
    entries = {"clock": rig.server("app_server.py")}
    for name, (said, entry) in SERVERS.items():
        path = rig.write(f"{name}.json", said | {"name": name})
        entries[name] = rig.server("listed_server.py", str(path), **entry)
    rig.worker(rig.write("mcp.json", {"mcpServers": entries}))
    bridge = rig.bridge(token="ann")
    await bridge.offers("clock_show", "east_open", "west_open", "north_open", "lookup", "plain_sum")

    async def knows_every_app():
        prompts = (await rpc(bridge.url, "prompts/list", {}, bridge.headers))["result"]["prompts"]
        return len(prompts) == 3 and "tick" in await listed(bridge)

    await wait_for(knows_every_app)
    return bridge


@contextlib.asynccontextmanager
async def host(bridge, mode, shows_apps):
    async with http_client(headers=bearer("ann")) as http:
        transport = streamable_http_client(bridge.url, http_client=http)
        extensions = [advertise(UI, SETTINGS)] if shows_apps else []
        async with Client(transport, mode=mode, extensions=extensions) as client:
            yield client, {tool.name: tool for tool in (await client.list_tools()).tools}


async def listed(bridge, caller="ann"):
    response = await rpc(bridge.url, "tools/list", {"_meta": SHOWS_APPS}, bearer(caller))
    return {tool["name"]: tool for tool in response["result"]["tools"]}


async def refusal(bridge, name, caller="ann"):
    response = await rpc(bridge.url, "tools/call", {"name": name}, bearer(caller))
    return response["error"]["message"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_host_shows_the_app_which_calls_its_tools_by_their_own_names(bridge, mode):
    async with host(bridge, mode, shows_apps=True) as (client, tools):
        assert (await client.call_tool("clock_show")).content[0].text == "as an app"
        (page,) = (
            await client.read_resource(tools["clock_show"].meta["ui"]["resourceUri"])
        ).contents
        assert (page.mime_type, "noon" in page.text) == (SETTINGS["mimeTypes"][0], True)
        for name in ("clock_tick", "tick", "show"):
            assert tools[name].meta["ui"]["visibility"] == ["app"]
        result = await client.call_tool("tick")
        assert result.content[0].text == "tock"
        assert result.meta["toolbus/call"]["served_by"] == "clock_tick"
        for name in ("wind", "sum"):  # One is not for the app, and the other's server has none.
            assert name not in tools
            with pytest.raises(MCPError, match="Unknown tool"):
                await client.call_tool(name)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_another_host_gets_only_what_is_for_its_model(bridge, mode):
    async with host(bridge, mode, shows_apps=False) as (client, tools):
        assert {"clock_tick", "tick", "show"}.isdisjoint(tools) and "clock_wind" in tools
        assert (await client.call_tool("clock_show")).content[0].text == "as text"
    assert "'clock_tick'" not in await refusal(bridge, "clock_tickk")


def test_a_session_id_has_room_for_every_capability():
    declared = {"elicitation": {"form": {}, "url": {}}, "sampling": {"context": {}, "tools": {}}}
    declared |= {"roots": {}, "extensions": {UI: SETTINGS}}
    assert read_session_id(new_session_id(declared)).keys() == declared.keys()


async def test_an_older_server_hears_of_the_capability_in_its_handshake(bridge, module_rig):
    (hello,) = module_rig.journal(server="east", method="initialize")[:1]
    assert hello["params"]["capabilities"]["extensions"][UI] == SETTINGS


async def test_search_mode_has_no_tool_that_is_only_for_an_app(bridge):
    def call(tool, **arguments):
        return bridge.call(tool, arguments, SHOWS_APPS, bearer("seeker"))

    for query in ("clock", "clock_tick"):
        found = (await call("search_tools", query=query))["structuredContent"]["tools"]
        assert {each["name"] for each in found} == {"clock_show", "clock_wind"}
    for tool in ("describe_tool", "call_tool"):
        for name in ("clock_tick", "tick"):
            assert text(await call(tool, name=name)).startswith("Unknown tool")


async def test_operators_see_such_a_tool_but_no_export_has_it(bridge, module_rig):
    options = ("--url", bridge.base, "--token", "ann")
    assert "clock_tick" in (await module_rig.run("tools", *options))[1]
    status, out, _ = await module_rig.run("export", "anthropic", "clock_*", *options)
    assert (status, [each["name"] for each in json.loads(out)]) == (0, ["clock_show", "clock_wind"])


async def test_roles_go_by_the_name_on_the_bus(bridge):
    assert "tick" not in await listed(bridge, "looks")
    assert error_kind(await bridge.call("tick", headers=bearer("looks"))) == "permission"
    assert (await refusal(bridge, "tick", "east")).startswith("Unknown tool: tick.")


async def test_a_name_that_two_apps_use_reaches_neither(bridge, module_rig):
    assert {"refresh", "erase"}.isdisjoint(await listed(bridge))
    several = "The apps of several servers have"
    both = "Call east_refresh or west_refresh."
    assert await refusal(bridge, "refresh") == f"{several} refresh. {both}"
    # The west's app must not reach the east's tool, although it cannot have its own.
    assert await refusal(bridge, "erase") == f"{several} erase. Call east_erase."
    assert await refusal(bridge, "refresh", "looks") == f"{several} refresh. Call east_refresh."
    assert not module_rig.journal(method="tools/call")
    assert info(await bridge.call("refresh", headers=bearer("east")))["served_by"] == "east_refresh"


async def test_an_app_that_would_call_another_servers_tool_is_withheld(bridge):
    assert (await listed(bridge))["north_open"]["_meta"] == {"ui": {}}
    (problem,) = (await bridge.health())["problems"]
    assert problem.startswith("The app of north") and "may call lookup" in problem
    assert info(await bridge.call("lookup"))["served_by"] == "lookup"


@pytest.mark.parametrize("server", ["east", "west"])
async def test_two_servers_with_one_uri_each_show_their_own_page(bridge, server):
    meta = (await listed(bridge))[f"{server}_open"]["_meta"]
    uri = meta["ui"]["resourceUri"]
    assert uri.startswith("ui://") and meta["ui/resourceUri"] == uri
    response = await rpc(bridge.url, "resources/read", {"uri": uri}, bearer("ann"))
    assert response["result"]["contents"] == [{"uri": PAGE, "text": server}]
