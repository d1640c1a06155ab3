"""The breaker opens for a sick service, and not for input that a tool rejects."""

import sys

import pytest

from tests.rig import FIXTURES, Process, error_kind, expect_traceback, free_port, text, wait_for
from tests.rig.clients import bearer, http_client, rpc

CONFIG = """
[callers.ann]
tokens = ["token-of-ann-0123456789"]
roles = ["operator"]
[callers.bob]
tokens = ["token-of-bob-0123456789"]
roles = ["operator"]
[roles.operator]
tools = ["*"]
[tools.remote_parse]
retries = 0
"""
LOGGED = {
    "number": "ValueError: invalid literal for int() with base 10: 'pear'",
    "wrapped": "RuntimeError: no good",
    "500": "httpx2.HTTPStatusError: Server error '500 ...",
    "disguised": "ValueError: no price",
    "own": "picky_tools.NoSuchAccountError",
    "garbled": "json.decoder.JSONDecodeError: ...",
}
"""What picky_tools.py raises on purpose. test_blame.py has the other acts."""


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("picky_tools.py")
    command = [sys.executable, FIXTURES / "servers/picky_http_server.py", port := free_port()]
    folder = module_rig.folder
    module_rig.adopt(Process(command, folder / "http.log", module_rig.env, folder))
    servers = {
        "mounted": module_rig.server("picky_server.py"),
        "remote": {"url": f"http://127.0.0.1:{port}/mcp"},
    }
    module_rig.worker("picky_tools.py", module_rig.write("mcp.json", {"mcpServers": servers}))
    bridge = module_rig.bridge(token="token-of-ann-0123456789")
    await bridge.sees_workers(2)
    return await bridge.offers("picky", "mending", "mounted_parse", "remote_parse")


@pytest.fixture
async def call(bridge):
    async def call(caller, act, times=1, tool="picky"):
        if act in LOGGED and tool in ("picky", "mending"):
            expect_traceback(LOGGED[act])
        headers = bearer(f"token-of-{caller}-0123456789")
        arguments = {"act": act, "value": "pear"}
        results = [await bridge.call(tool, arguments, headers=headers) for _ in range(times)]
        return "refused" if "breaker is open" in text(results[-1]) else error_kind(results[-1])

    async with http_client(base_url=bridge.base, headers=bridge.headers) as http:
        for tool in ("picky", "remote_parse"):
            (await http.post(f"/admin/tools/{tool}/reset-breaker")).raise_for_status()
    return call


@pytest.mark.parametrize("act", ["number", "wrapped"])
async def test_bad_values_open_it_for_nobody(call, act):
    assert await call("ann", act, 6) == "failed"
    assert await call("bob", act, 6) == "failed"
    assert (await call("ann", "ok"), await call("bob", "ok")) == (None, None)


@pytest.mark.parametrize("act", ["transient", "500", "disguised"])
async def test_a_sick_service_opens_it_for_everyone(call, act):
    for _ in range(5):
        await call("ann", "number")  # A bad value is no sign of health either.
        await call("ann", act)
    assert await call("bob", "ok") == "refused"


@pytest.mark.parametrize("act", ["own", "garbled"])
async def test_what_could_be_either_takes_a_second_caller(call, bridge, act):
    assert await call("ann", act, 6) == "refused"
    assert await call("bob", "ok") is None
    assert await call("ann", act, 5) == "failed"

    async def cause():
        return "the only caller" in (await bridge.get("/admin/tools/picky")).json()["cause"]

    await wait_for(cause)
    assert await call("bob", act) == "failed"
    assert (await call("ann", "ok"), await call("bob", "ok")) == ("refused", "refused")


async def test_a_bad_value_does_not_use_up_the_probe(call):
    async def probed():
        return await call("ann", "number", tool="mending") == "failed"

    await call("ann", "transient", tool="mending")
    await wait_for(probed)
    assert await call("bob", "ok", tool="mending") is None


@pytest.mark.parametrize("act", ["number", "protocol"])
async def test_a_mounted_servers_errors_are_answers(call, bridge, act):
    expect_traceback("mcp....UnexpectedToolError: Error executing tool parse...")
    params = {"name": "mounted_parse", "arguments": {"act": act, "value": "pear"}}
    for _ in range(6):
        response = await rpc(bridge.url, "tools/call", params, bridge.headers)
        assert "error" in response or response["result"]["isError"]
    assert await call("bob", "ok", tool="mounted_parse") is None


@pytest.mark.parametrize("status", ["403", "500"])
async def test_a_status_that_input_can_cause_takes_a_second_caller(call, status):
    assert await call("ann", status, 6, "remote_parse") == "refused"
    assert await call("bob", "ok", tool="remote_parse") is None
    await call("ann", status, 5, "remote_parse")
    await call("bob", status, tool="remote_parse")
    assert await call("bob", "ok", tool="remote_parse") == "refused"


async def test_a_gateway_that_has_lost_its_server_opens_it_for_everyone(call):
    await call("ann", "502", 5, "remote_parse")
    assert await call("bob", "ok", tool="remote_parse") == "refused"
