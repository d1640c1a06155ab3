"""A list that fails costs only itself, and operators are told which it is."""

import pytest

from tests.rig import rpc, text, wait_for
from tests.rig.services.quirky import Quirky
from tests.rig.services.upstream import problem

MISSING, BROKEN = {"status": 404}, {"status": 500}
# By mount: the request that fails, how, and what the operator is told.
FAILING = {
    "missing": ("resources/list", MISSING, "resources/list failed (it answered HTTP 404)"),
    "sse": ("resources/list", MISSING, "resources/list failed (it answered HTTP 404)"),
    "scoped": ("resources/list", {"status": 401}, "resources/list failed (it answered HTTP 401"),
    "templates": ("resources/templates/list", {"status": 405}, "templates/list failed"),
    "garbled": ("prompts/list", {"status": 200, "body": "<html>"}, "prompts/list failed"),
    "hanging": ("prompts/list", {"hangs": True}, "did not answer within 10 s"),
    "paged": ("later page", BROKEN, "a later page of its answer to tools/list failed"),
    "mending": ("prompts/list", {"status": 502}, "prompts/list failed"),
    "level": ("logging/setLevel", MISSING, None),
    "mute": ("GET", MISSING, None),
}
CHANGED = '[{"jsonrpc":"2.0","method":"notifications/tools/list_changed"},'
CHANGED += '{"jsonrpc":"2.0","id":@ID,"result":{"content":[]}}]'


@pytest.fixture(scope="module")
def server(module_rig):
    return Quirky(module_rig)


@pytest.fixture(scope="module")
async def bridge(module_rig, server):
    for name, (method, rule, _) in FAILING.items():
        await server.rule(name, {method: rule})
    names = [*FAILING, "relisting"]
    servers = {name: server.entry(name, "sse" if name == "sse" else "json") for name in names}
    module_rig.worker(module_rig.write("mcp.json", {"mcpServers": servers}))
    return await module_rig.bridge().offers(*(f"{name}_say" for name in names))


async def listed(bridge, key):
    return {each["name"] for each in (await rpc(bridge.url, f"{key}/list", {}))["result"][key]}


@pytest.mark.parametrize("name", FAILING)
async def test_everything_else_is_served_in_the_first_session(bridge, module_rig, name):
    method, _, told = FAILING[name]

    async def is_told():
        return told in await problem(bridge, name)

    if told:
        await wait_for(is_told)
    assert (name in await listed(bridge, "resources")) == (method != "resources/list")
    assert (f"{name}_greet" in await listed(bridge, "prompts")) == (method != "prompts/list")
    assert (f"{name}_last" in await bridge.tools()) == (method != "later page")
    assert text(await bridge.call(f"{name}_say")) == "done"
    assert len(module_rig.journal(event="session", name=name)) == 1


async def test_what_no_client_misses_is_in_the_log(bridge, module_rig):
    (worker,) = (each for each in module_rig.processes if "worker" in each.command)
    await worker.logged("level failed logging/setLevel")
    await worker.logged("mute gives no event stream")


async def test_a_list_that_works_again_comes_back_by_itself(bridge, server):
    async def is_back():
        problems = str((await bridge.health())["problems"])
        return "mending_greet" in await listed(bridge, "prompts") and "'mending'" not in problems

    await server.rule("mending", {})
    await wait_for(is_back)


async def test_new_lists_that_fail_leave_the_old_ones_and_the_running_calls(
    bridge, server, module_rig
):
    running = bridge.begin("relisting_say", {"awaits": "gate", "tag": "running"})
    await module_rig.noted(tag="running")
    await server.rule("relisting", {"tools/list": BROKEN, "prompts/list": BROKEN})
    await bridge.call("relisting_say", {"frames": [CHANGED]})
    assert "failed (it answered HTTP 500)" in await problem(bridge, "relisting")
    assert "relisting_greet" in await listed(bridge, "prompts")
    await bridge.call("relisting_last", {"opens": "gate"})
    assert text(await running) == "done"


async def test_a_callers_own_instance_keeps_the_pages_before_one_that_fails(rig, server):
    """A pinned tool runs only in an instance that is known to list it."""
    rig.config("[tools.own_say]\npinned = true")
    await server.rule("own", {"later page": BROKEN})
    entry = server.entry("own") | {"stateful": True}
    rig.worker(rig.write("mcp.json", {"mcpServers": {"own": entry}}))
    assert text(await (await rig.bridge().offers("own_say")).call("own_say")) == "done"
