"""A server that remembers roots, and clients whose roots change."""

import pytest

from tests.rig import rpc, text
from tests.rig.askable import User, said
from tests.rig.clients import bearer
from tests.rig.proxy import round_robin

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
CHANGED = "notifications/roots/list_changed"
SERVERS = {"own": {"stateful": True}, "shared": {}, "asking": {}, "written": {}}


@pytest.fixture(scope="module")
async def url(module_rig):
    rig = module_rig
    rig.config("".join(f'[callers.{name}]\ntokens = ["{name}"]\n' for name in "abc"))
    servers = {name: rig.server("rooted_server.py", name, **more) for name, more in SERVERS.items()}
    rig.worker(rig.write("mcp.json", {"mcpServers": servers}))
    bridges = [rig.bridge(token="a"), rig.bridge(token="a")]
    for bridge in bridges:
        await bridge.offers(*(f"{name}_roots" for name in SERVERS))
    async with round_robin(bridges) as url:
        yield url


async def move(user, client, root):
    user.roots = [root]
    await client.send_roots_list_changed()
    await client.send_ping()  # The client posts a notification in the background.


async def test_a_change_reaches_only_its_callers_instance_before_the_next_call(url, module_rig):
    ann, bob = User(roots=["file:///a"]), User(roots=["file:///b"])
    async with ann.at(url, "older", "a") as hers, bob.at(url, "older", "b") as his:
        assert [await said(each, "own_roots") for each in (hers, his)] == ["file:///a", "file:///b"]
        for root in ("file:///a/1", "file:///a/2"):
            await move(ann, hers, root)
            for _ in range(2):
                assert [await said(each, "own_roots") for each in (his, hers)] == [
                    "file:///b",
                    root,
                ]
    assert len(module_rig.journal(event=CHANGED, server="own")) == 2


async def test_a_callers_next_client_brings_its_own_roots(url):
    for era, root in [("older", "file:///1"), ("older", "file:///2"), ("newer", "file:///3")]:
        async with User(roots=[root]).at(url, era, "c") as client:
            assert await said(client, "own_roots") == root


async def test_an_instance_that_callers_share_is_offered_no_roots(url, module_rig):
    async with (user := User()).at(url, "older", "a") as client:
        await move(user, client, "file:///a")
        assert await said(client, "shared_roots") == ""
        assert await said(client, "written_write") == "file:///a"
    assert not module_rig.journal(event=CHANGED, server="shared")


async def test_roots_that_a_shared_instance_has_asked_for_do_not_outlast_their_caller(url):
    async with (ann := User(roots=["file:///a"])).at(url, "older", "a") as client:
        assert await said(client, "asking_roots", ask=True) == "file:///a"
        await move(ann, client, "file:///a/1")
        assert await said(client, "asking_roots") == "file:///a/1"
    async with User(roots=["file:///b"]).at(url, "older", "b") as client:
        assert await said(client, "asking_roots") == "file:///b"
    call = {"name": "asking_roots", "arguments": {}}
    assert text((await rpc(url, "tools/call", call, bearer("c")))["result"]) == ""


async def test_over_stdio(rig):
    servers = {"own": rig.server("rooted_server.py", "own", stateful=True)}
    await rig.worker(rig.write("mcp.json", {"mcpServers": servers})).logged("Serving")
    bridge = rig.stdio("bridge", "--stdio", *rig.options)
    async with (user := User(roots=["file:///1"])).at(bridge, "older") as client:
        assert await said(client, "own_roots") == "file:///1"
        await move(user, client, "file:///2")
        assert await said(client, "own_roots") == "file:///2"
