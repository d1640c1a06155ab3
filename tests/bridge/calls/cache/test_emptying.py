"""What empties the cache: an operator, a new definition, a write, and a disk that is short."""

import asyncio
import shlex

import pytest
from mcp import Client
from mcp_types import ListRootsResult, Root

from tests.rig import error_kind, free_port, text, wait_for
from tests.rig.clients import bearer
from tests.rig.docs import blocks
from tests.rig.setups.cached import (
    CONFIG,
    KEY,
    admin,
    cached_bus,
    is_hit,
    policy_is,
    read,
)
from tests.rig.setups.limited import account, limited_rig

PAGE = "docs/guides/cache.md"


async def test_the_example_of_the_guide(rig):
    rig.write("tools.py", blocks(PAGE, "python")[0])
    rig.config(blocks(PAGE, "toml")[0])
    port = free_port()
    dev = rig.start("dev", "tools.py", "--port", port, "--nats-port", free_port())
    await dev.logged("is ready")
    lines = blocks(PAGE, "sh")[0].splitlines()[1:]

    async def said(line):
        words = shlex.split(line, comments=True)[1:]
        return (await rig.run(*words, "--url", f"127.0.0.1:{port}"))[1]

    first, second, emptied, third = [await said(line) for line in lines]
    assert first == second != third and "Oslo" in first
    assert emptied == "Emptied the cache of forecast.\n"
    rig.write("tools.py", blocks(PAGE, "python")[0].replace("Sunny", "Rainy"))
    await dev.logged("The code was loaded again")

    async def has_new_code():
        return "Rainy" in await said(lines[0])

    await wait_for(has_new_code)


async def test_an_operator_empties_one_tool_or_all(rig):
    one, other = (await cached_bus(rig)).bridges

    async def hits():
        return [is_hit(await read(other, tool, "tag")) for tool in ("own", "shared")]

    async def command(*words):
        return await rig.run("empty-cache", *words, "--url", one.base, "--token", "ops")

    await hits()
    assert (await admin(one, "DELETE", "cache", "ada")).status_code == 403
    assert (await admin(one, "DELETE", "tools/owm/cache")).status_code == 404
    assert (await command())[0] == 2
    assert (await command("write"))[1] == "write has no cache.\n"
    assert await hits() == [True, True]
    assert (await command("own"))[1] == "Emptied the cache of own.\n"
    assert await hits() == [False, True]
    assert "own, risky" in (await command("--all"))[1]
    assert await hits() == [False, False]
    records = (await one.get("/admin/audit?kind=action")).json()["records"]
    about = [each.get("arguments") for each in records if each["action"] == "empty cache"]
    assert {"tool": "own"} in about and len(about) >= 3


async def test_a_new_definition_empties_it_and_a_restart_does_not(rig):
    def table(region="eu", cache="5m"):
        return f'[tools.configured]\ncache = "{cache}"\nfixed = {{ region = "{region}" }}\n'

    one, other = (await cached_bus(rig, table())).bridges

    async def twice():
        first, second = [await read(bridge, "configured", "tag") for bridge in (one, other)]
        return text(first)[:2], is_hit(first), is_hit(second)

    async def change(toml, seconds):
        rig.config(CONFIG + toml)
        for bridge in (one, other):
            await policy_is(bridge, "configured", "cache", seconds)

    assert await twice() == ("eu", False, True)
    await rig.server_of_tools.stop()
    rig.server_of_tools.start()
    await read(one, "write", "is back")
    assert await twice() == ("eu", True, True)
    await change(table(cache="1m"), 60)
    assert await twice() == ("eu", False, True)
    await change(table(cache="0s"), 0)
    assert await twice() == ("eu", False, False)
    await change(table(), 300)
    assert await twice() == ("eu", False, True)
    rig.config(CONFIG + table("us"))

    async def has_new_value():
        return await twice() == ("us", True, True)

    await wait_for(has_new_value)


async def test_a_glob_passes_over_writes_and_the_policy_says_so(rig):
    bridge = (await cached_bus(rig, '[tools."*"]\ncache = "1m"\ncache_shared = true\n')).bridges[0]
    for tool, is_cached in (("write", False), ("configured", True)):
        await read(bridge, tool, "glob")
        assert is_hit(await read(bridge, tool, "glob", "bob")) == is_cached
    for tool, key, why in (
        ("write", "cache", "is not read-only"),
        ("crm", "cache_shared", "uses each caller's own credentials"),
    ):
        policy = (await bridge.get(f"/admin/tools/{tool}")).json()["policy"]
        [setting] = (each for each in policy if each["key"] == key)
        assert not setting["value"]
        assert setting["origin"].endswith(f'[tools."*"] passes over a tool that {why}')
    assert "another policy" not in bridge.log


@pytest.mark.parametrize(("stateful", "shared"), [(None, False), (None, True), (True, False)])
async def test_a_caller_reads_its_own_writes_to_a_mounted_server(rig, stateful, shared):
    rig.config(f'{CONFIG}[tools.notes_read]\ncache = "5m"\ncache_shared = {str(shared).lower()}\n')
    entry = rig.server("notebook_server.py", **({"stateful": True} if stateful else {}))
    rig.worker(rig.write("servers.json", {"mcpServers": {"notes": entry}}))
    one, other = [await rig.bridge(token="ops").offers("notes_read") for _ in range(2)]

    async def notes(caller, **meta):
        result = await other.call("notes_read", {}, meta, bearer(caller))
        return text(result), is_hit(result)

    def write(**arguments):
        return one.begin("notes_write", arguments, headers=bearer("ada"))

    assert [await notes("ada"), await notes("ada")] == [("", False), ("", True)]
    assert await notes("bob") == ("", shared)
    assert await notes("ada", **{"claudecode/toolUseId": "1"}) == ("", True)
    assert await notes("ada", **{"example/locale": "nb"}) == ("", False)
    await write(text="a")
    assert [await notes("ada"), await notes("ada")] == [("a", False), ("a", True)]
    slow = write(text="b", until="go")
    await rig.noted(event="start", text="b")
    assert await notes("ada") == ("a", False)
    rig.write("go", "")
    await slow
    assert [await notes("ada"), await notes("bob")] == [("a,b", False), ("", True)]


async def test_a_server_that_remembers_roots_is_not_cached(rig):
    rig.config('[tools.server_roots]\ncache = "5m"\n')
    servers = {"server": rig.server("rooted_server.py", "server", stateful=True)}
    rig.worker(rig.write("servers.json", {"mcpServers": servers}))
    bridge = await rig.bridge().offers("server_roots")
    for folder in ("file:///one", "file:///other"):

        async def roots(context, folder=folder):
            return ListRootsResult(roots=[Root(uri=folder)])

        async with Client(bridge.url, mode="legacy", list_roots_callback=roots) as client:
            for _ in range(2):
                assert (await client.call_tool("server_roots", {})).content[0].text == folder


async def test_a_full_cache_fails_no_call_and_gives_way_to_keys(tmp_path, nats_server):
    async with limited_rig(tmp_path, nats_server, account("max_file: 20MB")) as rig:
        bridge = (await cached_bus(rig)).bridges[0]
        for number in range(30):
            assert not (await read(bridge, "own", str(number), size=50_000))["isError"]
        assert is_hit(await read(bridge, "own", "0", size=50_000))
        assert not is_hit(await read(bridge, "own", "29", size=50_000))
        stores = (await bridge.get("/admin/storage")).json()["stores"]
        assert {each["state"] for each in stores if each["name"] == "keys"} == {"ok"}
        for first in range(0, 600, 50):
            keyed = (read(bridge, "write", "w", meta={KEY: str(first + n)}) for n in range(50))
            assert {error_kind(each) for each in await asyncio.gather(*keyed)} == {None}

        async def has_given_way():
            return not is_hit(await read(bridge, "own", "0", size=50_000))

        await wait_for(has_given_way)
