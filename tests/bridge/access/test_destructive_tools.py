"""A glob in a role with the default `max_risk` does not reach a tool that says it destroys."""

import asyncio

import pytest

from tests.rig import error_kind, info, rpc, text, wait_for
from tests.rig.clients import bearer, http_client

RULES = """
[roles]
glob = { tools = ["*"], grants = ["*"] }
higher = { tools = ["db_*"], max_risk = 2 }
named = { tools = ["*", "db_drop"] }
elsewhere = { tools = ["other_*"], max_risk = 3 }
harmless = { tools = ["db_drop"], max_risk = 0 }
keeper = { tools = ["*"], operator = true }
[callers]
root = { tokens = ["root"], roles = ["operator"] }
glob = { tokens = ["glob"], roles = ["glob", "elsewhere"] }
higher = { tokens = ["higher"], roles = ["higher"] }
named = { tokens = ["named"], roles = ["named"] }
harmless = { tokens = ["harmless"], roles = ["harmless"] }
keeper = { tokens = ["keeper"], roles = ["keeper"] }
seeker = { tokens = ["seeker"], roles = ["glob"], search_mode = true }
"""
POLICY = """
[tools]
db_rated = { risk = 1 }
db_drop = { examples = [{ request = "Drop it.", arguments = { tag = "example" } }] }
flaky = { idempotent = true, retries = 0, breaker_failures = 0, fallback = ["db_drop", "spare"] }
"""
DESTROYS = {"destructiveHint": True}
HINTS = {
    "drop": DESTROYS,
    "sloppy": DESTROYS | {"title": 7},
    "rated": DESTROYS,
    "add": {"destructiveHint": False},
    "silent": {},
    # Some SDKs send the protocol's default with every tool. It means nothing on one that reads.
    "look": DESTROYS | {"readOnlyHint": True},
}


def describe(rig, hints, version="1.0.0"):
    tools = [{"name": name, "annotations": each} for name, each in hints.items()]
    rig.write("db.json", {"version": version, "tools": tools})


def mount(rig, hints, *options, version="1.0.0", **entry):
    describe(rig, hints, version)
    servers = {"db": rig.server("listed_server.py", str(rig.folder / "db.json"), **entry)}
    return rig.worker(rig.write("mcp.json", {"mcpServers": servers}), *options)


def runs(rig, tag):
    calls = rig.journal(method="tools/call")
    return [each["params"]["name"] for each in calls if each["params"]["arguments"]["tag"] == tag]


async def listed(bridge, caller):
    tools = (await rpc(bridge.url, "tools/list", {}, bearer(caller)))["result"]["tools"]
    return {each["name"][3:] for each in tools if each["name"].startswith("db_")}


async def admin(bridge, method, path, caller="root"):
    async with http_client(headers=bearer(caller)) as http:
        return (await http.request(method, f"{bridge.base}/admin/{path}")).json()


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(POLICY)
    mount(module_rig, HINTS)
    module_rig.worker("scripted.py", env={"TOOLS": "flaky spare"})
    rules = module_rig.write("rules.toml", RULES)
    return await module_rig.bridge("--config", rules, token="root").offers("db_drop", "flaky")


async def test_a_glob_neither_lists_nor_calls_it_and_is_told_what_would(bridge, module_rig):
    assert await listed(bridge, "glob") == {"rated", "add", "silent", "look"}
    refused = await bridge.call("db_drop", {"tag": "glob"}, None, bearer("glob"))
    assert error_kind(refused) == "permission" and not runs(module_rig, "glob")
    for remedy in ("destructive", "by name", "max_risk = 2", "risk in [tools.db_drop]"):
        assert remedy in text(refused)
    too_low = await bridge.call("db_drop", {"tag": "glob"}, None, bearer("harmless"))
    assert "allow 0 at most" in text(too_low)


@pytest.mark.parametrize(
    ("caller", "tool"), [("higher", "drop"), ("named", "drop"), ("root", "drop"), ("glob", "rated")]
)
async def test_each_remedy_works_without_an_approval(bridge, caller, tool):
    assert tool in await listed(bridge, caller)
    assert text(await bridge.call(f"db_{tool}", {"tag": ""}, None, bearer(caller))) == "done"


async def test_search_mode_does_not_find_describe_or_call_it(bridge, module_rig):
    def ask(tool, **arguments):
        return bridge.call(tool, arguments, None, bearer("seeker"))

    found = text(await ask("search_tools", query="db", limit=50))
    assert "db_add" in found and "db_drop" not in found
    assert "Unknown tool" in text(await ask("describe_tool", name="db_drop"))
    refused = await ask("call_tool", name="db_drop", arguments={"tag": "sought"})
    assert error_kind(refused) == "permission" and not runs(module_rig, "sought")


@pytest.mark.parametrize(("caller", "served_by"), [("glob", "spare"), ("named", "db_drop")])
async def test_it_stands_in_only_for_a_caller_who_may_use_it(bridge, caller, served_by):
    arguments = {"tag": f"fallback of {caller}", "script": {"flaky": ["transient"]}}
    result = await bridge.call("flaky", arguments, None, bearer(caller))
    assert info(result)["served_by"] == served_by


async def test_a_check_is_held_to_the_roles_of_whoever_runs_it(bridge, module_rig):
    path = "checks/db_drop?side_effects=true&examples_only=true"
    assert (await admin(bridge, "POST", path, "keeper"))["report"]["status"] == "blocked"
    assert not runs(module_rig, "example")
    assert (await admin(bridge, "POST", path))["report"]["status"] == "passed"


async def test_an_operator_sees_why(bridge):
    async def setting(tool):
        policy = (await admin(bridge, "GET", f"tools/{tool}"))["policy"]
        return {each["key"]: (each["value"], each["source"]) for each in policy}.get("destructive")

    assert await setting("db_drop") == (True, "mcp_hint")
    assert await setting("db_rated") == (False, "worker_file")


@pytest.mark.parametrize("rules", ["", 'callers.root.tokens = ["root"]'])
async def test_a_bus_without_roles_serves_it(bridge, module_rig, rules):
    other = module_rig.bridge("--config", module_rig.write("bare.toml", rules), token="root")
    assert text(await (await other.offers("db_drop")).call("db_drop", {"tag": ""})) == "done"


async def test_a_bridges_own_risk_counts_until_a_reload_and_a_replay_obeys(rig):
    rig.config('[tools.db_drop]\nmax_wait = "1s"')
    worker = mount(rig, {"drop": DESTROYS})
    rules = rig.write("rules.toml", RULES + "[tools.db_drop]\nrisk = 1")
    bridge = await rig.bridge("--config", rules, token="root").offers("db_drop")
    assert text(await bridge.call("db_drop", {"tag": ""}, None, bearer("glob"))) == "done"
    await worker.stop()
    failed = await bridge.call("db_drop", {"tag": "late"}, None, bearer("glob"))
    await mount(rig, {"drop": DESTROYS}).logged("Serving")
    await bridge.sees_workers(1)
    rig.write("rules.toml", RULES)
    await bridge.logged("Reloaded callers")
    replayed = await admin(bridge, "POST", f"dead/{info(failed)['id']}/replay?force=true")
    assert error_kind(replayed) == "permission" and not runs(rig, "late")


@pytest.mark.parametrize("version", ["1.1.0", "1.0.0"])
async def test_a_queued_call_does_not_run_once_its_tool_has_turned_destructive(rig, version):
    """A new version would take the call over, and the same one finds it in its own queue."""
    rig.config(RULES + '[tools."db_*"]\nmax_wait = "8s"')
    old = mount(rig, {"drop": {}, "add": {}})
    bridge = await rig.bridge(token="root").offers("db_drop")
    await old.stop()
    calls = [
        bridge.begin(tool, {"tag": "queued"}, None, bearer("glob"))
        for tool in ("db_drop", "db_add")
    ]

    async def both_wait():
        return (await admin(bridge, "GET", "calls"))["waiting"] == 2

    await wait_for(both_wait)
    mount(rig, {"drop": DESTROYS, "add": {}}, version=version)
    assert list(map(error_kind, await asyncio.gather(*calls))) == ["unavailable", None]
    assert runs(rig, "queued") == ["add"]


@pytest.mark.parametrize(
    ("before", "after", "then"),
    [({}, DESTROYS, "permission"), ({"readOnlyHint": True}, {}, None)],
    ids=["destroys", "writes"],
)
async def test_nor_does_the_call_that_wakes_a_tool_that_does_more_now(rig, before, after, then):
    """A write that passed for a read would land in the instance that all callers share."""
    rig.config(RULES)
    worker = mount(rig, {"drop": before}, lazy=True, idleTimeout="200ms")
    bridge = await rig.bridge(token="root").offers("db_drop")
    await worker.logged("until it is needed")
    describe(rig, {"drop": after})
    waking = await bridge.call("db_drop", {"tag": "waking"}, None, bearer("glob"))
    assert error_kind(waking) == "unavailable" and not runs(rig, "waking")

    async def is_checked_anew():
        result = await bridge.call("db_drop", {"tag": ""}, None, bearer("glob"))
        return error_kind(result) == then

    await wait_for(is_checked_anew)
