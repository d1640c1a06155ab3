"""A 2026-07-28 server whose `x-mcp-header` annotations change unannounced, or are invalid."""

import asyncio

import pytest

from tests.rig import info, rpc, text, wait_for
from tests.rig.clients import http_client
from tests.rig.services.upstream import Upstream, problem, refuse

MOUNTS = {"stateful": {"stateful": True}, "lazy": {"lazy": True}} | {
    name: {} for name in ("shared", "pinned", "spoilt", "busy")
}
EU = {"region": "eu"}


@pytest.fixture(scope="module")
async def upstream(module_rig):
    upstream = Upstream(module_rig)
    await upstream.logged("Uvicorn running")
    return upstream


@pytest.fixture(scope="module")
async def bridge(module_rig, upstream):
    module_rig.config('[tools."*"]\nretries = 0\n[tools.pinned]\npinned = true')
    servers = {
        name: upstream.entry("shifting", prefix="", include=[name], headers={"X-Key": name}, **more)
        for name, more in MOUNTS.items()
    }
    servers["all"] = upstream.entry("shifting", headers={"X-Key": "all"})
    module_rig.worker(module_rig.write("mcp.json", {"mcpServers": servers}))
    return await module_rig.bridge().offers(*MOUNTS, "all_busy")


async def define(upstream, name, header):
    async with http_client() as http:
        await http.post(f"{upstream.base}/define", json={"name": name, "header": header})


async def error_of(bridge, name):
    return (await rpc(bridge.url, "tools/call", {"name": name, "arguments": EU}))["error"]


async def test_an_invalid_annotation_withholds_only_its_tool(bridge):
    said = await problem(bridge, "all")
    assert "'misnamed'" in said and "'no spaces' is not an RFC 9110 token" in said
    assert "all_misnamed" not in await bridge.tools()


@pytest.mark.parametrize("name", ["shared", "stateful", "lazy"])
async def test_after_a_mismatch_calls_are_sent_again_with_the_new_headers(
    bridge, upstream, module_rig, name
):
    await define(upstream, name, "Region")
    # A call that comes after the new list must bring the header to the bridge, too.
    calls = [bridge.call(name, EU, headers={"Mcp-Param-Region": "eu"}) for _ in range(5)]
    results = await asyncio.gather(*calls)
    assert [(text(each), info(each)["attempts"]) for each in results] == [("eu", 1)] * 5
    assert len(module_rig.journal(tool=name)) == 5

    async def is_listed():
        return "x-mcp-header" in str((await bridge.tools())[name])

    await wait_for(is_listed)


@pytest.mark.parametrize(("name", "header"), [("pinned", "Region"), ("spoilt", "no spaces")])
async def test_a_tool_that_the_new_list_withholds_is_not_called(
    bridge, upstream, module_rig, name, header
):
    await define(upstream, name, header)
    if name == "spoilt":  # The SDK does not enforce an invalid annotation.
        await refuse(upstream, name, 400, None, code=-32020)
    assert (await error_of(bridge, name))["code"] == -32603

    async def is_withheld():
        return name not in await bridge.tools()

    await wait_for(is_withheld)
    assert not module_rig.journal(tool=name)


async def test_a_mismatch_that_no_change_explains_is_the_answer(bridge, upstream, module_rig):
    await refuse(upstream, "busy", 400, None, code=-32020)
    assert await error_of(bridge, "busy") == {"code": -32603, "message": "No."}
    assert not module_rig.journal(tool="busy")


async def test_a_server_too_busy_to_list_again_goes_on_serving(bridge, upstream, module_rig):
    await define(upstream, "busy", "Region")
    await refuse(upstream, "busy", 429, "600", "tools/list")
    assert "Mcp-Param-Region" in (await error_of(bridge, "busy"))["message"]
    assert module_rig.journal(event="refused", key="busy", method="tools/list")
    await define(upstream, "busy", None)
    assert text(await bridge.call("busy", EU)) == "eu"
