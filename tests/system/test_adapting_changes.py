"""Adapted tools while files change, and while processes have different ones."""

from tests.rig import error_kind, rpc, text, wait_for

FIXED = '[tools.search]\nfixed.tenant = "{}"'
QUERY = {"query": "q"}


async def answers(bridge, words):
    async def does():
        is_listed = "search" in await bridge.tools()
        return is_listed and text(await bridge.call("search", QUERY)) == words

    await wait_for(does)


async def lists_tenant(bridge):
    return "tenant" in (await bridge.tools())["search"]["inputSchema"]["properties"]


async def test_a_reload_fixes_changes_and_frees_an_argument(rig):
    file = rig.write("worker.toml", "")
    worker = rig.worker("tenant_tools.py", "--config", file)
    bridge = await rig.bridge().offers("search")
    for tenant in ("acme", "globex"):
        file.write_text(FIXED.format(tenant))
        await answers(bridge, tenant)
    assert not await lists_tenant(bridge)

    file.write_text('[tools.search]\nfixed.tennant = "initech"')
    await worker.logged("The tools keep the policy that they had.")
    assert text(await bridge.call("search", QUERY)) == "globex"

    file.write_text("")
    await answers(bridge, "everyone")
    assert await lists_tenant(bridge)


async def test_a_worker_without_the_rule_runs_no_call_that_was_checked_with_it(rig):
    file = rig.write("worker.toml", FIXED.format("acme"))
    adapted = rig.worker("tenant_tools.py", "--config", file)
    bridge = await rig.bridge().offers("search")
    plain = rig.worker("tenant_tools.py")
    await plain.logged("Serving")
    await bridge.sees_workers(2)
    assert not await lists_tenant(bridge)
    assert {text(await bridge.call("search", QUERY)) for _ in range(12)} == {"acme"}

    await adapted.stop()
    assert error_kind(await bridge.call("search", QUERY)) == "unavailable"
    assert "checked with fixed tenant" in plain.log
    assert not rig.journal(tenant="everyone")


async def test_a_bridge_withholds_a_tool_until_its_workers_have_the_bridges_rule(rig):
    file = rig.write("worker.toml", "")
    rig.config(FIXED.format("acme") + '\n[tools.cache]\ndescription = "Ours."')
    rig.worker("tenant_tools.py", "--config", file)
    bridge = await rig.bridge().offers("cache")
    await bridge.logged("gives cache description, which only a worker can apply")
    assert "search" not in await bridge.tools()
    assert "has 'tenant' under fixed" in str((await bridge.health())["problems"])
    assert "error" in await rpc(bridge.url, "tools/call", {"name": "search", "arguments": QUERY})

    file.write_text(FIXED.format("acme"))
    await answers(bridge, "acme")
    assert not rig.journal(tenant="everyone")
