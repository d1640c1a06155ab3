"""Servers behind a URL: the official SDK's, over each transport and in each era."""

import asyncio

import pytest

from tests.rig import error_kind, free_port, text
from tests.rig.clients import http_client
from tests.rig.services.upstream import Upstream, problem

KINDS = ["modern", "older", "older-json", "sse"]


@pytest.fixture(scope="module")
def upstream(module_rig):
    return Upstream(module_rig)


@pytest.fixture(scope="module")
async def worker(module_rig, upstream):
    oauth = {"issuer": upstream.base, "clientId": "bus", "clientSecret": "sesame", "scope": "a b"}
    servers = {kind: upstream.entry(kind, headers={"X-Key": "${KEY}"}) for kind in KINDS}
    servers |= {name: upstream.entry(name) for name in ("older-resuming", "moved")}
    servers["lazy"] = upstream.entry("older", lazy=True, idleTimeout="300ms")
    servers["typed"] = upstream.entry("sse", type="sse")
    servers["guarded"] = upstream.entry("guarded", oauth=oauth)
    servers["impostor"] = upstream.entry("guarded", oauth=oauth | {"clientSecret": "hush-1"})
    servers["stranger"] = upstream.entry("guarded?key=hush-2", headers={"X-Key": "hush-3"})
    servers["abroad"] = upstream.entry("abroad", headers={"X-Key": "hush-4"})
    servers["lost"] = {"url": f"http://me:hush-5@127.0.0.1:{upstream.port}/hush-6"}
    await upstream.logged("Uvicorn running")
    module_rig.config('[tools."*_meet"]\non_cancel = "stop"')
    file = module_rig.write("mcp.json", {"mcpServers": servers})
    return module_rig.worker(file, "--slots-per-tool", "128", env={"KEY": "k"})


@pytest.fixture(scope="module")
async def bridge(module_rig, worker):
    names = [*KINDS, "older-resuming", "moved", "typed", "lazy", "guarded"]
    return await module_rig.bridge().offers(*(f"{name}_header" for name in names))


async def header(bridge, kind, name, **more):
    return text(await bridge.call(f"{kind}_header", {"name": name, **more}))


@pytest.mark.parametrize("kind", KINDS)
async def test_a_call_carries_the_entrys_headers(bridge, kind):
    assert await header(bridge, kind, "x-key") == "k"


async def test_a_lazy_servers_session_is_ended_when_idle(module_rig, bridge):
    await module_rig.noted(event="deleted")
    first = await header(bridge, "lazy", "mcp-session-id")
    await module_rig.noted(2, event="deleted")
    assert await header(bridge, "lazy", "mcp-session-id") not in (first, "absent")


async def test_each_era_gets_its_own_protocol_headers(bridge):
    assert await header(bridge, "modern", "mcp-protocol-version") == "2026-07-28"
    assert await header(bridge, "modern", "mcp-name") == "header"
    assert await header(bridge, "older", "mcp-protocol-version") == "2025-11-25"
    assert await header(bridge, "older", "mcp-session-id") != "absent"
    arguments = {"name": "mcp-param-region", "region": "eu"}
    assert (
        text(await bridge.call("modern_header", arguments, headers={"Mcp-Param-Region": "eu"}))
        == "eu"
    )


@pytest.mark.parametrize("kind", ["modern", "older", "sse"])
async def test_a_result_of_20_mb_arrives_whole(bridge, kind):
    assert len(text(await bridge.call(f"{kind}_sized", {"size": 20_000_000}))) == 20_000_000


async def test_more_calls_run_at_once_than_a_usual_connection_pool_allows(bridge):
    calls = [bridge.call("older_meet", {"tag": "crowd", "count": 110}) for _ in range(110)]
    assert {text(result) for result in await asyncio.gather(*calls)} == {"met"}


@pytest.mark.parametrize("kind", KINDS)
async def test_a_cancellation_reaches_the_server(bridge, module_rig, kind):
    call = bridge.begin(f"{kind}_meet", {"tag": kind, "count": 2})
    await module_rig.noted(event="waiting", tag=kind)
    call.cancel()
    await module_rig.noted(event="cancelled", tag=kind)


async def test_a_response_that_was_cut_is_resumed(bridge, module_rig):
    assert text(await bridge.call("older-resuming_hang_up")) == "resumed"
    assert module_rig.journal(event="replayed")


async def test_an_expired_token_is_replaced_and_the_call_runs_once(bridge, module_rig, upstream):
    first = await header(bridge, "guarded", "authorization")
    async with http_client() as http:
        await http.post(f"{upstream.base}/expire")
    assert text(await bridge.call("guarded_append", {"tag": "oauth"})) == "appended"
    assert await header(bridge, "guarded", "authorization") != first
    assert len(module_rig.journal(tag="oauth")) == 1
    assert [each["scope"] for each in module_rig.journal(event="token")] == ["a b"] * 2


async def test_refusals_are_explained_without_secrets(bridge, worker):
    causes = {
        "impostor": "invalid_client",
        "stranger": "HTTP 401",
        "abroad": "redirects to http://localhost",
        "lost": "HTTP 404",
    }
    for name, cause in causes.items():
        assert cause in await problem(bridge, name)
    assert "hush" not in worker.log + str(await bridge.health())


async def test_a_server_joins_late_restarts_and_is_told_of_the_end(rig):
    rig.config('[tools."*"]\nbackoff = "200ms"\nretries = 6')
    # Without an event stream, only a call can find out that the session is gone.
    port, kinds = free_port(), ["modern", "older", "older-mute", "sse"]
    servers = {kind: {"url": f"http://127.0.0.1:{port}/{kind}"} for kind in kinds}
    worker = rig.worker(rig.write("mcp.json", {"mcpServers": servers}))
    bridge = await rig.bridge().offers()
    assert "cannot connect" in await problem(bridge, "modern")
    upstream = Upstream(rig, port)
    await bridge.offers(*(f"{kind}_append" for kind in kinds))

    running = [bridge.begin(f"{kind}_meet", {"tag": "cut", "count": 9}) for kind in kinds[:2]]
    await rig.noted(2, tag="cut")
    upstream.kill()
    upstream.start()
    assert [error_kind(await each) for each in running] == ["outcome_unknown"] * 2
    await upstream.logged("Uvicorn running", times=2)
    calls = [bridge.call(f"{kind}_append", {"tag": "after"}) for kind in kinds * 3]
    assert [text(result) for result in await asyncio.gather(*calls)] == ["appended"] * 12
    assert len(rig.journal(tag="after")) == 12

    await worker.stop()
    assert {each["path"] for each in rig.journal(event="deleted")} >= {"/older"}
