"""A file that holds a server of the real FastMCP is a worker's target, unchanged."""

import pytest
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from tests.rig import ROOT, expect_traceback, text, wait_for
from tests.rig.clients import bearer, http_client

SERVER = ROOT / "tests/interop/fixtures/fastmcp_server.py"
TOOLS = ["hide_pool", "log_in", "part_inner", "pool", "swap"]


@pytest.fixture(scope="module")
async def served(module_rig):
    rig = module_rig
    (packages,) = ROOT.glob(".tools/fastmcp/lib/*/site-packages")
    # As if FastMCP had been installed beside toolbus.
    rig.write("sitecustomize.py", f"import site; site.addsitedir({str(packages)!r})")
    rig.config('[callers.a]\ntokens = ["a"]\nroles = ["operator"]\n[callers.b]\ntokens = ["b"]')
    workers = [rig.worker(SERVER, env={"PYTHONPATH": str(rig.folder)}) for _ in range(2)]
    for worker in workers:
        await worker.logged("Serving")
    bridge = rig.bridge(token="a")
    await bridge.sees_workers(2)
    return await bridge.offers(*TOOLS), workers


async def test_two_workers_serve_the_server_that_the_file_runs(served):
    bridge, _ = served
    assert sorted(await bridge.tools()) == TOOLS
    assert text(await bridge.call("part_inner")) == "inside"
    assert text(await bridge.call("pool")) == "the pool"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_one_callers_session_is_not_anothers(served, mode):
    def client(caller):
        http = http_client(headers=bearer(caller))
        transport = streamable_http_client(served[0].url, http_client=http)
        return Client(transport, mode=mode, elicitation_callback=decline)

    async def decline(*_):
        return types.ElicitResult(action="decline")

    # Without a session, FastMCP refuses to hide a tool. Over stdio it would hide it from all.
    expect_traceback("RuntimeError: Session visibility rules are scoped to a client...")
    async with client("a") as a, client("b") as b:
        for _ in range(4):
            await a.call_tool("swap", {"note": "of a"})
            await a.call_tool("hide_pool")
        for _ in range(4):
            before = await b.call_tool("swap", {"note": "of b"})
            assert before.content[0].text in ("nothing", "of b")
            assert (await b.call_tool("pool")).content[0].text == "the pool"


async def test_a_traceback_reaches_the_log_without_the_calls_secrets(served):
    bridge, workers = served
    expect_traceback("PermissionError: *** is wrong")
    assert (await bridge.call("log_in", {"password": "correct horse"}))["isError"]
    await wait_for(lambda: any("*** is wrong" in each.log for each in workers))
    assert not any("horse" in each.log for each in workers)


async def test_an_older_client_that_declares_nothing_keeps_its_state(served):
    transport = streamable_http_client(served[0].url, http_client=http_client(headers=bearer("b")))
    async with Client(transport, mode="legacy") as client:
        results = [await client.call_tool("swap", {"note": "kept"}) for _ in range(3)]
    # Each of the two workers has a session, so at least one of them is called twice.
    assert "kept" in [each.content[0].text for each in results]


async def test_the_lifespan_is_entered_and_left_once(served):
    for worker in served[1]:
        assert await worker.stop() == 0
        assert (worker.log.count("Opened."), worker.log.count("Closed.")) == (1, 1)
