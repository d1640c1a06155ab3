"""Servers that we did not write keep each caller's state apart, on two workers, with no setting."""

import asyncio

import pytest

from tests.rig import Process, free_port, program, rpc, text, wait_for
from tests.rig.services.upstream import Upstream
from tests.rig.setups.affinity import CONFIG, as_, is_told

PATHS = {"streamableHttp": "mcp", "sse": "sse"}


async def mounted_twice(rig, entry, tool):
    rig.config(CONFIG + '[tools."*"]\nbackoff = "200ms"\nretries = 6')
    file = rig.write("mcp.json", {"mcpServers": {"real": entry | {"prefix": ""}}})
    workers, bridge = [rig.worker(file) for _ in range(2)], rig.bridge(token="root")

    async def both_serve():
        return (await bridge.get(f"/admin/tools/{tool}")).json().get("workers") == 2

    await bridge.offers(tool)
    await wait_for(both_serve)
    return workers, bridge


@pytest.mark.parametrize("transport", ["stdio", *PATHS])
async def test_the_everything_servers_switches_and_resources_are_each_callers_own(rig, transport):
    command, port, server = [program("mcp-server-everything"), transport], free_port(), None
    entry = {"command": command[0], "args": command[1:]}
    if transport in PATHS:
        server = rig.adopt(Process(command, rig.folder / "server.log", {"PORT": str(port)}))
        await server.logged(f"port {port}")
        entry = {"url": f"http://127.0.0.1:{port}/{PATHS[transport]}"}
    _, bridge = await mounted_twice(rig, entry, "toggle-simulated-logging")

    def toggle(caller):
        return bridge.call("toggle-simulated-logging", headers=as_(caller))

    said = [text(await toggle(caller)).split()[0] for caller in "abaabb"]
    assert said == ["Started", "Started", "Stopped", "Started", "Stopped", "Started"]

    file = {"name": "mine.gz", "data": "data:text/plain,secret"}
    uri = (await bridge.call("gzip-file-as-resource", file, headers=as_("a")))["content"][0]["uri"]
    for caller in "abc" * 4:
        read = await rpc(bridge.url, "resources/read", {"uri": uri}, as_(caller))
        listed = await rpc(bridge.url, "resources/list", {}, as_(caller))
        assert ("result" in read, uri in str(listed)) == (caller == "a",) * 2

    if server:
        server.kill()
        server.start()
        await server.logged(f"port {port}", times=2)
        told = await bridge.call("echo", {"message": "again"}, headers=as_("a"))
        assert text(told) == "Echo: again" and is_told(told)
        assert not is_told(await bridge.call("echo", {"message": "on"}, headers=as_("c")))


async def test_a_server_that_issues_no_session_ties_nobody_to_a_worker(rig):
    upstream = Upstream(rig)
    await upstream.logged("Uvicorn running")
    _, bridge = await mounted_twice(rig, upstream.entry("modern"), "append")
    calls = [bridge.call("append", {"tag": "t"}, headers=as_("a")) for _ in range(6)]
    await asyncio.gather(*calls)

    async def audited():
        records = (await bridge.get("/admin/audit?tool=append")).json()["records"]
        attempts = [attempt for each in records for attempt in each.get("attempts", ())]
        return len(attempts) == 6 and attempts

    assert len({each["worker"] for each in await wait_for(audited)}) == 2
