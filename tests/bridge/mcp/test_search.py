"""Search mode: what a caller finds, and that its calls are ordinary ones."""

import asyncio
import contextlib
import json

import mcp_types as types
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.rig import error_kind, info, rpc, text, wait_for
from tests.rig.clients import TASKS, bearer, http_client
from toolbus.config.config_file import Config
from toolbus_bridge.access.rules import Rules

CONFIG = """
[bridge]
task_after = "100ms"
keep_listed = "0s"
[roles]
agent = { tools = ["*"], max_risk = 3, search_mode = true }
clerk = { tools = ["send*", "look"] }
[callers]
ann = { tokens = ["ann"], roles = ["agent"] }
bob = { tokens = ["bob"], roles = ["clerk"], search_mode = true, versions = { look = "^1" } }
root = { tokens = ["root"], roles = ["operator"] }
[tools]
publish = { risk = 3 }
write = { on_cancel = "stop" }
"""
THREE = ["call_tool", "describe_tool", "search_tools"]
ERAS = pytest.mark.parametrize("mode", ["auto", "legacy"])


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("searched_tools.py")
    module_rig.worker("scripted.py", env={"TOOLS": "write publish"})
    for version in ("1.4.0", "2.0.0"):
        module_rig.worker("releases/versioned.py", env={"VERSION": version})
    bridge = module_rig.bridge(token="root")
    await bridge.sees_workers(4)
    await bridge.offers("forecast", "write", "look")

    async def has_both_versions():
        answers = [await describe(bridge, who, "look") for who in ("ann", "bob")]
        return len({text(each) for each in answers if not each["isError"]}) == 2

    await wait_for(has_both_versions)
    return bridge


@contextlib.asynccontextmanager
async def official(bridge, mode, **options):
    async with (
        http_client(headers=bearer("ann")) as http,
        Client(
            streamable_http_client(bridge.url, http_client=http), mode=mode, **options
        ) as client,
    ):
        yield client


async def search(bridge, who, query, **more):
    result = await bridge.call("search_tools", {"query": query, **more}, None, bearer(who))
    assert json.loads(text(result)) == result["structuredContent"]
    return {tool["name"]: tool for tool in result["structuredContent"]["tools"]}


def describe(bridge, who, name, meta=None):
    return bridge.call("describe_tool", {"name": name}, meta, bearer(who))


def call(bridge, who, name, arguments=None, meta=None):
    return bridge.call("call_tool", {"name": name, "arguments": arguments}, meta, bearer(who))


def scripted(tool, tag, step="ok"):
    return {"name": tool, "arguments": {"tag": tag, "script": {tool: [step]}}}


@ERAS
async def test_an_agent_searches_describes_and_calls(bridge, mode):
    async with official(bridge, mode) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == THREE
        found = await client.call_tool("search_tools", {"query": "明天天气怎么样"})
        (tool,) = found.structured_content["tools"]
        assert (tool["name"], tool["parameters"]) == ("forecast", ["city"])
        described = await client.call_tool("describe_tool", {"name": "forecast"})
        assert described.structured_content["inputSchema"]["required"] == ["city"]
        real = {"name": "forecast", "arguments": {"city": "杭州"}}
        result, direct = await client.call_tool("call_tool", real), await client.call_tool(**real)
    assert "杭州 晴" in result.content[0].text
    assert (result.content, result.structured_content) == (
        direct.content,
        direct.structured_content,
    )


async def test_names_and_parameters_are_searched_and_an_exact_name_is_first(bridge):
    assert list(await search(bridge, "ann", "emails")) == ["sendEmail"]
    assert list(await search(bridge, "ann", "recipient")) == ["sendEmail"]
    assert list(await search(bridge, "ann", "send_fax", limit=1)) == ["send_fax"]
    nothing = await bridge.call("search_tools", {"query": '" OR *'}, None, bearer("ann"))
    assert nothing["structuredContent"]["tools"] == [] and "Try other words" in text(nothing)


async def test_retired_tools_are_marked_or_left_out(bridge):
    found = await search(bridge, "ann", "letter")
    assert set(found) == {"sendEmail", "send_fax", "send_payroll"}
    assert found["send_fax"]["description"].startswith("This tool is deprecated. Use sendEmail")
    assert found["send_payroll"]["approval"] == "for every call"
    assert "is retired" in text(await describe(bridge, "ann", "send_telegram"))
    assert error_kind(await call(bridge, "ann", "send_telegram")) == "not_found"
    assert (await describe(bridge, "ann", "send_pigeon"))["isError"]


@pytest.mark.parametrize(("hidden", "word"), [("forecast", "天气"), ("send_payroll", "salary")])
async def test_a_tool_that_roles_hide_is_not_revealed(bridge, hidden, word):
    assert hidden in await search(bridge, "ann", word)
    assert hidden not in await search(bridge, "bob", word) | await search(bridge, "bob", hidden)
    near = f"{hidden}x"
    real, invented = await describe(bridge, "bob", hidden), await describe(bridge, "bob", near)
    assert real["isError"] and text(real) == text(invented).replace(near, hidden)
    assert f"'{hidden}'" not in text(invented) + text(await call(bridge, "bob", near))
    assert error_kind(await call(bridge, "bob", hidden)) == "permission"


async def test_hidden_tools_take_no_place_among_the_results(bridge):
    assert list(await search(bridge, "ann", "salary letter", limit=1)) == ["send_payroll"]
    assert len(await search(bridge, "bob", "salary letter", limit=2)) == 2


async def test_each_caller_gets_its_own_version(bridge):
    for who, version, parameter in (("ann", "2.0.0", "words"), ("bob", "1.4.0", "text")):
        assert (await search(bridge, who, "look"))["look"]["parameters"] == [parameter]
        assert (await describe(bridge, who, "look"))["structuredContent"]["version"] == version
        assert text(await call(bridge, who, "look", {parameter: "hi"})) == f"{version} hi"
    assert await search(bridge, "bob", "words") == {}
    first = {"toolbus/version": "^1"}
    assert (await describe(bridge, "ann", "look", first))["structuredContent"]["version"] == "1.4.0"
    assert text(await call(bridge, "ann", "look", {"text": "hi"}, first)) == "1.4.0 hi"


@pytest.mark.parametrize(
    ("tool", "arguments", "said"),
    [
        ("call_tool", {"name": "forcast"}, "Did you mean 'forecast'? Find the right name with"),
        ("call_tool", {"name": "describe_tool"}, "Call it directly."),
        ("call_tool", {"name": "forecast"}, '"city" is a required property'),
        ("call_tool", {"name": "forecast", "arguments": "city=Oslo"}, "not in a string"),
        ("call_tool", {"name": "forecast", "city": "Oslo"}, "'city' was unexpected"),
        ("call_tool", {"name": 7}, 'name: the value is not of type "string"'),
        ("describe_tool", {"name": "forcast"}, "Did you mean 'forecast'?"),
        ("describe_tool", {}, '"name" is a required property'),
        ("search_tools", {"query": "a" * 501}, "longer than 500 characters"),
        ("search_tools", {"query": "a", "limit": 0}, "less than the minimum of 1"),
    ],
)
async def test_a_mistake_is_a_result_that_says_what_to_do(bridge, tool, arguments, said):
    result = await bridge.call(tool, arguments, None, bearer("ann"))
    assert result["isError"] and said in text(result)


async def test_the_commands_show_the_tools_that_roles_allow(bridge, module_rig):
    remote = ("--url", bridge.base, "--token", "bob")
    for command in (("tools", "--json"), ("export", "anthropic")):
        _, out, _ = await module_rig.run(*command, *remote)
        names = {each["name"] for each in json.loads(out)}
        assert {"look", "sendEmail"} <= names and names.isdisjoint({"forecast", *THREE})


async def test_a_real_tool_keeps_a_name_that_search_mode_uses(bridge):
    assert list(await search(bridge, "ann", "hammers")) == ["search_tools"]
    assert text(await call(bridge, "ann", "search_tools", {"query": "saws"})) == "the shed has saws"
    headers = bearer("root") | {"Mcp-Param-Query": "saws"}
    assert text(await bridge.call("search_tools", {"query": "saws"}, None, headers)).endswith(
        "saws"
    )
    assert "call_tool" not in await bridge.tools()
    assert "error" in await rpc(bridge.url, "tools/call", {"name": "call_tool"}, bearer("root"))


@ERAS
async def test_the_user_approves_the_real_tool(bridge, module_rig, mode):
    answers, shown, tag = ["decline", "accept"], [], f"approve {mode}"

    async def elicit(_, params):
        shown.append(params.message)
        return types.ElicitResult(action=answers[len(shown) - 1])

    async with official(bridge, mode, elicitation_callback=elicit) as client:
        results = [await client.call_tool("call_tool", scripted("publish", tag)) for _ in answers]
    assert [each.is_error for each in results] == [True, False]
    assert shown[0].startswith("Allow publish (risk 3)") and tag in shown[0]
    assert len(module_rig.journal(tag=tag, event="start")) == 1


@ERAS
async def test_progress_and_cancellation(bridge, module_rig, mode):
    heard, slow = asyncio.Event(), scripted("write", mode, "progress 400")

    async def on_progress(*_):
        heard.set()

    async with official(bridge, mode) as client:
        running = asyncio.create_task(
            client.call_tool("call_tool", slow, progress_callback=on_progress)
        )
        await wait_for(heard.is_set)
        running.cancel()
        assert await module_rig.noted(tag=mode, event="stopped")


async def test_a_key_and_the_audit_log_name_the_real_call(bridge, module_rig):
    key, arguments = {"toolbus/idempotency-key": "once"}, {"tag": "keyed"}
    first = await call(bridge, "ann", "write", arguments, key)
    repeat = await bridge.call("write", arguments, key, bearer("ann"))
    assert info(first)["id"] == info(repeat)["id"]
    assert len(module_rig.journal(tag="keyed", event="start")) == 1

    async def records():
        found = (await bridge.get("/admin/audit?tool=write")).json()["records"]
        return [each for each in found if each.get("call_id") == info(first)["id"]]

    assert (await wait_for(records))[0]["caller"] == "ann"


async def test_a_slow_call_becomes_a_task(bridge, module_rig):
    task = await bridge.call("call_tool", scripted("write", "t", "until go"), TASKS, bearer("ann"))
    module_rig.write("go", "")

    async def result():
        params = {"taskId": task["taskId"], "_meta": TASKS}
        return (await rpc(bridge.url, "tasks/get", params, bearer("ann")))["result"].get("result")

    assert text(await wait_for(result)) == "write did t"


async def test_search_follows_the_catalog(bridge, module_rig):
    async def count_is(count):
        return len(await search(bridge, "ann", "brew", limit=50)) == count

    assert await count_is(0)
    names = " ".join(f"brew_{number}" for number in range(25))
    worker = module_rig.worker("scripted.py", env={"TOOLS": names})
    await wait_for(lambda: count_is(25))
    await worker.stop()
    await wait_for(lambda: count_is(0))


@ERAS
async def test_the_flag_gives_it_to_a_host_on_stdio(bridge, module_rig, mode):
    server = module_rig.stdio("bridge", "--stdio", "--search-mode", *module_rig.options)
    async with Client(server, mode=mode) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == THREE
        found = await client.call_tool("search_tools", {"query": "email"})
        name = found.structured_content["tools"][0]["name"]
        sent = await client.call_tool(
            "call_tool", {"name": name, "arguments": {"recipient": "Ada"}}
        )
        assert sent.content[0].text == "sent to Ada"
        assert (await client.call_tool("call_tool", {"name": "nothing"})).is_error


async def test_the_bridges_setting_is_the_default(rig):
    callers = 'ann = { tokens = ["ann"] }\nbob = { tokens = ["bob"], search_mode = false }'
    rig.config(f"[bridge]\nsearch_mode = true\n[callers]\n{callers}")
    bridge = await rig.bridge(token="ann").offers(*THREE)
    assert (await rpc(bridge.url, "tools/list", {}, bearer("bob")))["result"]["tools"] == []


def test_a_callers_own_setting_beats_its_roles(tmp_path):
    (path := tmp_path / "toolbus.toml").write_text("""
        [roles]
        on = { search_mode = true }
        off = { search_mode = false }
        [callers]
        both = { tokens = ["1"], roles = ["off", "on"] }
        own = { tokens = ["2"], roles = ["on"], search_mode = false }
        off = { tokens = ["3"], roles = ["off", "operator"] }
    """)
    rules = Rules(Config.load(path))
    assert [rules.caller(name).search_mode for name in rules.callers] == [True, False, False]
    assert rules.caller("from a JWT", ["on"]).search_mode
