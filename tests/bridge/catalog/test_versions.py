"""Versions side by side, and what happens to calls while one replaces another."""

import asyncio
import itertools
from collections import Counter

import pytest

from tests.rig import error_kind, info, rpc, text, wait_for
from tests.rig.clients import bearer, http_client
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus_bridge.access.rules import Rules

CALLERS = """
[roles.held]
tools = ["*"]
versions = { "*" = "~1.4.0" }
[callers]
free = { tokens = ["free"], roles = ["operator"] }
one = { tokens = ["one"], roles = ["operator"], versions = { look = "^1", "*" = ">= 1.0 <2" } }
held = { tokens = ["held"], roles = ["held"] }
lost = { tokens = ["lost"], roles = ["operator"], versions = { look = "^7" } }
"""


def worker(rig, version, *args, **env):
    return rig.worker("releases/versioned.py", *args, env={"VERSION": version, **env})


async def serves(bridge, *versions):
    async def has_workers():
        if not await bridge.is_ready():
            return False
        async with http_client(headers=bearer("free")) as http:
            found = (await http.get(f"{bridge.base}/admin/versions")).json()["versions"]
        live = Counter(each["version"] for each in found if each["workers"])
        return live == dict.fromkeys(versions, 2)

    await wait_for(has_workers)


async def parameters(bridge, caller):
    tools = (await rpc(bridge.url, "tools/list", {}, bearer(caller)))["result"]["tools"]
    return {tool["name"]: list(tool["inputSchema"]["properties"]) for tool in tools}


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CALLERS)
    versions = ("1.4.2", "1.5.0", "2.0.0", "2.1.0-beta.1")
    for version in versions:
        worker(module_rig, version)
    await serves(bridge := module_rig.bridge(), *versions)
    return bridge


@pytest.mark.parametrize(
    ("caller", "wanted", "version"),
    [
        ("free", None, "2.0.0"),
        ("free", "1.4.2", "1.4.2"),
        ("free", "^1.0.0", "1.5.0"),
        ("free", "~1.4.0", "1.4.2"),
        ("free", ">=1.5.0", "2.0.0"),
        ("free", ">=2.0.0 || >=2.1.0-beta", "2.1.0-beta.1"),
        ("one", None, "1.5.0"),
        ("one", ">=1.0.0", "1.5.0"),
        ("one", "~1.4", "1.4.2"),
        ("held", None, "1.4.2"),
    ],
)
async def test_a_call_gets_the_newest_version_in_its_range(bridge, caller, wanted, version):
    arguments = {"words" if version[0] == "2" else "text": "hi"}
    meta = {"toolbus/version": wanted} if wanted else {}
    result = await bridge.call("look", arguments, meta, bearer(caller))
    assert (text(result), info(result)["version"]) == (f"{version} hi", version)


async def test_no_match_is_an_error_that_lists_the_versions(bridge):
    for caller, wanted in (("free", "^3"), ("one", "^2")):
        result = await bridge.call(
            "look", {"text": ""}, {"toolbus/version": wanted}, bearer(caller)
        )
        assert error_kind(result) == "not_found"
        assert "it has 2.0.0, 1.5.0, 1.4.2, 2.1.0-beta.1" in text(result)


async def test_the_command_takes_a_range(module_rig, bridge):
    remote = ("--url", bridge.base, "--token", "free")
    ran = await module_rig.run("call", "look", '{"text": "hi"}', "--version", "~1.4", *remote)
    assert ran == (0, "1.4.2 hi\n", "")


async def test_a_caller_is_listed_the_schema_of_its_own_version(bridge):
    assert (await parameters(bridge, "free"))["look"] == ["words"]
    assert await parameters(bridge, "one") == {key: ["text", "loud"] for key in ("change", "look")}
    assert (await parameters(bridge, "held"))["look"] == ["text"]
    assert await parameters(bridge, "lost") == {"change": ["words"]}


async def test_routing_headers_are_held_to_the_callers_own_version(rig):
    rig.config(CALLERS)
    worker(rig, "1.4.0", ROUTED="yes")
    worker(rig, "2.0.0")
    await serves(bridge := rig.bridge(), "1.4.0", "2.0.0")
    params = {"name": "look", "arguments": {"text": "eu"}}
    right, wrong = [
        await rpc(bridge.url, "tools/call", params, bearer("one") | {"Mcp-Param-Text": said})
        for said in ("eu", "us")
    ]
    assert text(right["result"]) == "1.4.0 eu"
    assert "Mcp-Param-Text" in wrong["error"]["message"] and len(rig.journal()) == 1


@pytest.mark.parametrize("versions", ['"^1"', '{ look = "newest" }', "{ look = 1 }"])
def test_a_range_that_is_not_one_is_named(tmp_path, versions):
    (path := tmp_path / "toolbus.toml").write_text(f"[roles.a]\nversions = {versions}")
    with pytest.raises(SetupError, match=r"\[roles.a\]: versions must be a table of tools"):
        Rules(Config.load(path))


async def test_no_call_fails_while_versions_come_and_go(rig):
    rig.config(CALLERS)
    old, bridge = worker(rig, "1.4.0", "--slots-per-tool", "1"), rig.bridge()
    await serves(bridge, "1.4.0")
    results, stop, numbers = [], asyncio.Event(), itertools.count()

    async def keep_calling(tool):
        while not stop.is_set():
            said = str(next(numbers))
            result = await bridge.call(tool, {"text": said}, headers=bearer("one"))
            assert text(result) == f"{info(result)['version']} {said}"
            results.append(result)

    async def more_calls():
        count = len(results) + 20
        await wait_for(lambda: len(results) > count or any(each.done() for each in callers))

    callers = [asyncio.ensure_future(keep_calling(tool)) for tool in ("look", "change") * 6]
    await more_calls()
    # With one slot for six callers, it leaves calls behind in its queues.
    await old.stop()

    async def holds_calls_for_both():
        return sum(".1_4_0." in each for each in await rig.broker.queued(rig.namespace)) == 2

    await wait_for(holds_calls_for_both)
    worker(rig, "1.5.0")
    await serves(bridge, "1.5.0")
    worker(rig, "2.0.0")
    await serves(bridge, "1.5.0", "2.0.0")
    await more_calls()
    assert text(await bridge.call("look", {"words": "x"}, headers=bearer("free"))) == "2.0.0 x"
    stop.set()
    await asyncio.gather(*callers)

    assert {info(each)["version"] for each in results} == {"1.4.0", "1.5.0"}
    assert set(Counter(each["call"] for each in rig.journal(tool="change")).values()) == {1}


@pytest.mark.parametrize(("wanted", "newer"), [("1.4.0", "1.5.0"), ("*", "2.0.0")])
async def test_a_queued_call_moves_neither_out_of_its_range_nor_to_another_schema(
    rig, wanted, newer
):
    rig.config(CALLERS + "[tools.look]\nmax_wait = '6s'")
    old, bridge = worker(rig, "1.4.0"), rig.bridge()
    await serves(bridge, "1.4.0")
    await old.stop()
    queued = bridge.begin("look", {"text": ""}, {"toolbus/version": wanted}, bearer("free"))
    worker(rig, newer)
    await serves(bridge, newer)
    assert error_kind(await queued) == "unavailable"
    assert rig.journal() == []
