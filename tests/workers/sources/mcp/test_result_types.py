"""Servers whose `resultType` is of no use."""

import pytest

from tests.rig.askable import User, said

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")


@pytest.fixture(scope="module")
async def url(module_rig):
    listed = module_rig.write("listed.json", {"name": "any", "tools": [{"name": "give"}]})
    servers = {"any": module_rig.server("listed_server.py", str(listed))}
    module_rig.worker(module_rig.write("mcp.json", {"mcpServers": servers}))
    return (await module_rig.bridge().offers("any_give")).url


async def test_a_null_is_a_complete_result(url):
    result = {"content": [{"type": "text", "text": "done"}], "resultType": None}
    async with User().at(url, "newer") as client:
        assert await said(client, "any_give", result=result) == "done"


async def test_a_server_cannot_ask_for_ever(url):
    result = {"resultType": "input_required", "inputRequests": {"1": {"method": "roots/list"}}}
    async with User().at(url, "older") as client:
        ended = await client.call_tool("any_give", {"result": result})
    assert ended.is_error and "asked over 100 times" in ended.content[0].text
