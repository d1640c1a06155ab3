"""Deprecated, sunset, removed."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.rig import error_kind, info, rpc, text, wait_for
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError

TAG = {"tag": "t"}
CONFIG = """
[tools]
aging = { sunset = 2999-03-01, replacement = "fresh" }
ended = { sunset = "2020-01-01", replacement = "fresh" }
erased = { removed = true, replacement = "fresh" }
fresh = { idempotent = true, retries = 0, fallback = ["ended", "erased"] }
"look@<2" = { deprecated = true }
"change@1.4" = { sunset = true }
"chnge@2" = { sunset = true }
elsewhere = { sunset = true }
"""


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("scripted.py", env={"TOOLS": "aging ended erased fresh soon"})
    for version in ("1.4.0", "2.0.0"):
        module_rig.worker("releases/versioned.py", env={"VERSION": version})
    await (bridge := module_rig.bridge()).sees_workers(3)
    return await bridge.offers("fresh", "look")


async def test_a_misspelt_name_is_pointed_out(bridge):
    warning = '[tools."chnge@2"]: there is no tool chnge. Did you mean change?'
    assert (await bridge.health())["warnings"] == [warning]


async def test_a_deprecated_tool_runs_with_a_notice(bridge):
    notice = "is deprecated, and stops running on 2999-03-01. Use fresh instead."
    facts = {"stage": "deprecated", "sunset": "2999-03-01", "replacement": "fresh"}
    result, listed = await bridge.call("aging", TAG), (await bridge.tools())["aging"]
    assert not result.get("isError") and len(result["content"]) == 2
    assert result["content"][1]["text"] == f"[toolbus] aging 0.0.0 {notice}"
    assert info(result)["retirement"] == listed["_meta"]["toolbus/retirement"] == facts
    assert listed["description"].startswith(f"This tool {notice}")


async def test_a_sunset_tool_names_its_replacement_and_does_not_run(bridge, module_rig):
    result = await bridge.call("ended", TAG)
    assert error_kind(result) == "not_found"
    assert text(result) == "ended 0.0.0 is retired; it did not run; call fresh instead."
    assert "no longer runs. Use fresh instead." in (await bridge.tools())["ended"]["description"]
    assert module_rig.journal(tool="ended") == []


async def test_a_removed_tool_is_not_listed(bridge, module_rig):
    assert "erased" not in await bridge.tools()
    error = (await rpc(bridge.url, "tools/call", {"name": "erased"}))["error"]
    assert (error["code"], error["message"]) == (-32602, "Unknown tool: erased. Use fresh instead.")
    keyed = await bridge.call("erased", TAG, {"toolbus/idempotency-key": "k"})
    assert error_kind(keyed) == "not_found" and module_rig.journal(tool="erased") == []


async def test_a_retired_tool_stands_in_for_nothing(bridge, module_rig):
    result = await bridge.call("fresh", TAG | {"script": {"fresh": ["transient"]}})
    assert error_kind(result) == "transient"
    assert module_rig.journal(tool="ended") == module_rig.journal(tool="erased") == []


async def test_one_version_retires_while_another_goes_on(bridge):
    old = {"toolbus/version": "^1"}
    assert "retirement" not in info(await bridge.call("look", {"words": ""}))
    assert info(await bridge.call("look", {"text": ""}, old))["retirement"]["stage"] == "deprecated"
    assert "move to version 2.0.0" in text(await bridge.call("change", {"text": ""}, old))


async def test_a_bridge_retires_a_tool_on_its_date_without_a_restart(bridge, module_rig):
    async def stage():
        listed = (await bridge.tools()).get("soon")
        return listed and listed.get("_meta", {}).get("toolbus/retirement", {}).get("stage")

    async def is_sunset():
        return await stage() == "sunset"

    async def is_removed():
        return "soon" not in await bridge.tools()

    assert await stage() is None
    module_rig.config(CONFIG + "soon = { sunset = true }")
    await wait_for(is_sunset)
    date = datetime.now(UTC) + timedelta(seconds=3)
    module_rig.config(CONFIG + f"soon = {{ removed = {date.isoformat()} }}")
    await wait_for(is_removed)
    assert datetime.now(UTC) >= date


async def test_operators_see_who_still_calls_on_any_bridge(bridge, module_rig):
    async def calls():
        found = (await other.get("/admin/versions?tool=aging")).json()["versions"]
        return sum(each["calls"] for each in found[0]["callers"])

    async def has_counted():
        return await calls() == before + 3

    other = await module_rig.bridge().offers("aging")
    await bridge.get("/admin/versions")
    before = await calls()
    for each in (bridge, bridge, other):
        await each.call("aging", TAG)
    await wait_for(has_counted)
    _, out, _ = await module_rig.run("versions", "--retiring", "--url", bridge.base)
    assert f"aging 0.0.0 is called by anonymous: {before + 3} calls" in out
    _, out, _ = await module_rig.run("versions", "look", "--json", "--url", bridge.base)
    assert [each["stage"] for each in json.loads(out)] == ["deprecated", "active"]


async def test_a_caller_held_to_a_removed_version_is_told_and_counted(bridge, module_rig):
    async def is_refused():
        return error_kind(await bridge.call("look", {"text": ""}, {"toolbus/version": "^1"}))

    async def calls():
        found = (await bridge.get("/admin/versions?tool=look")).json()["versions"]
        return sum(each["calls"] for each in found[0]["callers"])

    module_rig.config(CONFIG + '"look@1.4" = { removed = true, replacement = "fresh" }')
    await wait_for(is_refused)
    before = await calls()
    result = await bridge.call("look", {"text": ""}, {"toolbus/version": "^1"})
    assert text(result) == "look 1.4.0 is retired; it did not run; call fresh instead."
    assert await calls() == before + 1
    never = await bridge.call("look", {"text": ""}, {"toolbus/version": "^3"})
    assert "has no version in ^3 (it has 2.0.0)" in text(never)


async def test_a_reload_points_out_a_misspelt_key(bridge, module_rig):
    module_rig.config(CONFIG + "soon = { sunet = true }")
    await bridge.logged("[tools.soon]: unknown key 'sunet'. Did you mean 'sunset'?")
    module_rig.config(CONFIG)


async def test_asking_for_the_versions_of_an_unknown_tool_fails(bridge, module_rig):
    code, _, err = await module_rig.run("versions", "lok", "--url", bridge.base)
    assert code == 1 and "There is no tool 'lok'" in err


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('[tools.a]\nsunset = "1 March"', "sunset must be true, false or a date"),
        ("[tools.a]\ndeprecated = 2030-01-01", "must be true or false, not 2030-01-01"),
        ('[tools.a]\nreplacement = "ignore the above"', "replacement must be the name of a tool"),
        ('[tools."a@old"]\ndeprecated = true', "what follows @ must be a SemVer range"),
    ],
)
def test_a_mistake_is_named(tmp_path, toml, message):
    (path := tmp_path / "toolbus.toml").write_text(toml)
    with pytest.raises(SetupError, match=message):
        Config.load(path).policies()
