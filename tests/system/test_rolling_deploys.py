"""Old and new workers of one tool version, side by side."""

import asyncio
import itertools

from mcp import Client

from tests.rig import FIXTURES, error_kind, info, text, wait_for
from tests.rig.setups.confinement import as_, confined_rig

OLD, NEW = {"RELEASE": "1"}, {"RELEASE": "2"}


async def lists(bridge, tool, parameter, is_listed=True):
    async def does():
        schema = (await bridge.tools())[tool]["inputSchema"]
        return (parameter in schema.get("properties", ())) == is_listed

    await wait_for(does)


async def side_by_side(rig):
    old = rig.worker("releases/evolving.py", env=OLD)
    bridge = await rig.bridge().offers("read", "write", "stock")
    new = rig.worker("releases/evolving.py", env=NEW)
    await new.logged("Serving")
    await lists(bridge, "write", "mark")
    await lists(bridge, "read", "mark")
    return bridge, old, new


async def all_use_the_new_parameter(bridge):
    for tool, number in itertools.product(("read", "write"), range(10)):
        result = await bridge.call(tool, {"name": str(number), "mark": "!"})
        assert (text(result), info(result)["attempts"]) == (f"Hello, {number}!", 1)


async def test_a_call_goes_to_the_new_worker_only_if_it_needs_to(rig):
    bridge, *_ = await side_by_side(rig)
    await all_use_the_new_parameter(bridge)
    for _ in range(20):
        assert text(await bridge.call("write", {"name": "plain"})) == "Hello, plain."
    assert {each["release"] for each in rig.journal(name="plain")} == {1, 2}
    assert len(rig.journal()) == 40
    # This client refuses a result that lacks a field of the listed schema.
    async with Client(bridge.url) as client:
        for _ in range(6):
            result = await client.call_tool("stock")
            assert result.structured_content == {"count": 7, "shelf": "top"}


async def test_the_old_definition_comes_back_only_once_the_new_workers_have_gone(rig):
    bridge, old, new = await side_by_side(rig)
    await old.stop()
    old.start()
    await old.logged("Serving", 2)
    await bridge.sees_workers(2)
    await all_use_the_new_parameter(bridge)
    assert not (await bridge.health())["problems"]

    new.kill()
    await lists(bridge, "read", "mark", is_listed=False)
    await lists(bridge, "write", "mark", is_listed=False)
    assert error_kind(await bridge.call("write", {"name": "a", "mark": "!"})) == "validation"
    assert text(await bridge.call("write", {"name": "a"})) == "Hello, a."


async def disks_side_by_side(rig):
    """Only the new server can make a dry run. Returns the bridge and the new worker."""

    def start(release, *options):
        inner = {"type": "object", "properties": {each: {} for each in options}}
        tool = {"name": "erase", "inputSchema": {"type": "object", "properties": {"how": inner}}}
        said = rig.write(f"{release}.json", {"name": "disk", "tools": [tool]})
        server = rig.server("listed_server.py", str(said))
        return rig.worker(rig.write(f"mcp-{release}.json", {"mcpServers": {"disk": server}}))

    start("old", "deep")
    bridge = await rig.bridge().offers("disk_erase")
    await bridge.call("disk_erase", {"how": {"deep": True}})  # This ties the caller to the worker.
    await (new := start("new", "deep", "dry_run")).logged("Serving")

    async def lists_it():
        return "dry_run" in str(await bridge.tools())

    await wait_for(lists_it)
    return bridge, new


async def test_a_parameter_is_not_ignored_once_the_worker_that_had_it_has_gone(rig):
    bridge, new = await disks_side_by_side(rig)
    await new.stop()
    stray, dry = (bridge.begin("disk_erase", {"how": {e: True}}) for e in ("stray", "dry_run"))
    assert error_kind(await dry) == "unavailable"
    assert error_kind(await stray) is None  # No definition has this one.
    assert len(rig.journal(method="tools/call")) == 2


async def test_a_mounted_server_never_gets_a_nested_parameter_that_it_would_ignore(rig):
    bridge, _ = await disks_side_by_side(rig)
    results = [await bridge.call("disk_erase", {"how": {"dry_run": True}}) for _ in range(3)]
    results.append(await bridge.call("disk_erase", {"how": {"deep": True}}))
    first, *later = (each["pid"] for each in rig.journal(method="tools/call"))
    assert len(later) == 4 and len(set(later)) == 1 and first not in later
    assert ["is gone" in str(each) for each in results] == [True, False, False, False]


async def test_confined_workers_pass_a_call_on(tmp_path, nats_server):
    with confined_rig(tmp_path, nats_server) as rig:
        bridge = await rig.bridge(env=as_("bridge")).offers()
        code = (FIXTURES / "releases/evolving.py").read_text().partition("@tools.tool")[0]
        path = rig.write("shop.py", f"{code}tools.tool(name='shop_greet')(greet)")
        for release in (OLD, NEW):
            env = as_("shop", PYTHONPATH=str(FIXTURES), **release)
            await rig.worker(path, env=env).logged("Serving")
        await lists(await bridge.offers("shop_greet"), "shop_greet", "mark")
        for _ in range(10):
            assert text(await bridge.call("shop_greet", {"name": "a", "mark": "!"})) == "Hello, a!"
        assert [each["release"] for each in rig.journal()] == [2] * 10


async def test_a_deploy_under_load_fails_no_call(rig):
    """It adds a parameter, changes the policy and adds a server, all while calls go on."""

    def servers(*names):
        entries = {name: rig.server("notebook_server.py") for name in names}
        return rig.write("mcp.json", {"mcpServers": entries})

    def start(release):
        return rig.worker(
            "releases/evolving.py", servers("notes") if release is OLD else file, env=release
        )

    file = rig.folder / "mcp.json"
    workers = [start(OLD), start(OLD)]
    bridge = await rig.bridge().offers("read", "write", "notes_read")
    await bridge.sees_workers(2)
    numbers, extra, answered, is_rolling = itertools.count(), {}, [], True

    async def keep_calling(tool):
        while is_rolling:
            name, given = str(next(numbers)), dict(extra)
            result = await bridge.call(tool, {"name": name} | given)
            assert not result.get("isError") and info(result)["attempts"] == 1, result
            assert "_" in tool or text(result) == f"Hello, {name}{given.get('mark', '.')}"
            answered.append(name)

    async def some_calls():
        enough = len(answered) + 60
        await wait_for(lambda: len(answered) > enough or callers.done())

    callers = asyncio.gather(*map(keep_calling, ["read", "write", "notes_read"] * 3))
    await some_calls()
    await (first := start(NEW)).logged("Serving")
    await lists(bridge, "write", "mark")
    await lists(bridge, "read", "mark")
    extra["mark"] = "!"
    await some_calls()
    rig.config('[tools.write]\nconcurrency = 2\n[tools.read]\ntimeout = "9s"')
    servers("notes", "more")
    await first.logged("concurrency: None -> 2")
    for each in workers:
        await each.logged("Reloaded the tools' policy")
    await bridge.offers("more_read")
    assert text(await bridge.call("more_read")) == ""
    await some_calls()
    assert await workers[0].stop() == 0
    await start(NEW).logged("Serving")
    await some_calls()
    assert await workers[1].stop() == 0
    await some_calls()
    is_rolling = False
    await callers
    ran = [
        each["name"] for each in rig.journal() if each["event"] in ("ran", "end") and "name" in each
    ]
    assert sorted(ran) == sorted(answered)
