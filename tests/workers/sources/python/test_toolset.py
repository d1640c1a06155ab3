"""Python functions as tools, seen by the official client."""

import base64

import pytest
from mcp import Client, MCPError

from tests.rig import error_kind, expect_traceback, info, text
from toolbus.model.errors import SetupError
from toolbus_workers import Section
from toolbus_workers.sources.python import readers


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.worker("shapes.py")
    return await module_rig.bridge().offers("echo")


async def test_schemas_come_from_hints_and_docstring(bridge):
    search = (await bridge.tools())["search"]
    assert search["description"] == "Search the manuals.\n\nUse it before you guess."
    assert search["annotations"] == {"readOnlyHint": True, "idempotentHint": True}
    schema = search["inputSchema"]
    assert (schema["type"], schema["required"]) == ("object", ["query"])
    assert schema["properties"]["query"] == {"type": "string", "description": "Words to look for."}
    limit = {"type": "integer", "minimum": 1, "maximum": 50, "default": 2}
    assert schema["properties"]["limit"] == limit | {"description": "How many hits at most."}
    assert search["outputSchema"]["type"] == "array"
    assert (await bridge.tools())["about"]["inputSchema"]["properties"] == {}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_results_suit_the_clients_era(bridge, mode):
    async with Client(bridge.url, mode=mode) as client:
        said = await client.call_tool("echo", {"text": "h\u00e9\n\U0001f600"})
        found = await client.call_tool("search", {"query": "q"})
        picture = await client.call_tool("a..b")
        number = await client.call_tool("anything", {"value": 2**70})
    assert ([block.text for block in said.content], said.structured_content) == (
        ["h\u00e9\n\U0001f600"],
        None,
    )
    hits = [{"title": "q 1", "score": 1}, {"title": "q 2", "score": 0.5}]
    assert found.structured_content == (hits if mode == "auto" else {"result": hits})
    assert found.meta["toolbus/call"]["version"] == "1.4.2"
    assert number.structured_content == (2**70 if mode == "auto" else {"result": 2**70})
    assert picture.content[0].text == "A dot:"
    assert base64.b64decode(picture.content[1].data) == b"\x89PNG"


async def test_arguments_arrive_as_their_types_with_fresh_defaults(bridge):
    arguments = {"day": "2026-01-02", "colour": "red", "home": {"street": {"name": "Elm"}}}
    for _ in range(2):
        result = await bridge.call("typed", arguments)
        assert result["structuredContent"]["title"] == "2026 RED Elm ab"
    assert (
        len((await bridge.call("search", {"query": "q", "limit": 3.0}))["structuredContent"]) == 3
    )


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_context_of_a_plain_function(bridge, mode):
    reports = []

    async def on_progress(*report):
        reports.append(report)

    async with Client(bridge.url, mode=mode) as client:
        result = await client.call_tool("about", progress_callback=on_progress)
    seen, call = result.structured_content, result.meta["toolbus/call"]
    assert 0 < seen.pop("seconds_left") <= 60
    expected = {"caller": "anonymous", "attempt": 1, "in_thread": True}
    assert seen == expected | {"call_id": call["id"], "key": call["id"]}
    assert (call["cost"], call["attempts"], call["served_by"]) == (1.25, 1, "about")
    assert reports == [(step, 3, f"step {step}") for step in (1, 2, 3)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, ['"query"', "required"]),
        ({"query": 5}, ["query", '"string"']),
        ({"query": "bad", "limit": 99}, ["limit", "50"]),
        ({"query": "bad", "order": "worst"}, ["order", "newest"]),
        ({"query": "bad", "since": 5}, ["since", '"string"', '"null"']),
        ({"query": "bad", "since": "yesterday"}, ["since", "date"]),
        ({"query": "bad", "limt": 1}, ["limt"]),
    ],
)
async def test_wrong_arguments_name_the_field_and_run_nothing(bridge, module_rig, arguments, words):
    result = await bridge.call("search", arguments)
    assert result["isError"] and error_kind(result) == "validation"
    assert all(word in text(result) for word in [*words, "did not run"]), text(result)
    assert info(result)["attempts"] == 0 and not module_rig.journal(query="bad")


@pytest.mark.parametrize("how", ["type", "object", "deep", "text"])
async def test_a_result_that_cannot_be_carried_is_an_error(bridge, how):
    result = await bridge.call("broken", {"how": how})
    assert error_kind(result) == "failed" and "broken ran, but its result" in text(result)


async def test_unknown_tool_and_version(bridge):
    async with Client(bridge.url) as client:
        with pytest.raises(MCPError, match="Did you mean 'search'") as raised:
            await client.call_tool("serach")
    assert raised.value.code == -32602
    assert not (await bridge.call("search", {"query": "q"}, {"toolbus/version": "^1.2"}))["isError"]
    result = await bridge.call("search", {"query": "q"}, {"toolbus/version": "^2"})
    assert error_kind(result) == "not_found" and "1.4.2" in text(result)


async def test_a_fallback_gets_renamed_arguments_and_must_fit_the_output_schema(bridge, module_rig):
    expect_traceback("RuntimeError")
    async with Client(bridge.url) as client:
        result = await client.call_tool("lookup", {"query": "q"})
    assert result.structured_content == {"title": "grep q", "score": 0}
    assert result.meta["toolbus/call"]["served_by"] == "grep" and module_rig.journal(tool="misfit")
    assert "from grep" in result.content[-1].text


async def test_a_thread_that_outlives_its_timeout_keeps_its_place(bridge, module_rig):
    calls = [bridge.begin("stuck", {"tag": tag}) for tag in "ab"]
    assert [error_kind(await call) for call in calls] == ["timeout", "timeout"]
    await module_rig.noted(4, tool="stuck", event="end")
    assert [entry["event"] for entry in module_rig.journal(tool="stuck")] == ["start", "end"] * 4


async def test_a_cancelled_thread_keeps_its_place(bridge, module_rig):
    for tag in "abc":
        call = bridge.begin("blocking", {"tag": tag})
        await module_rig.noted(tool="blocking", tag=tag)
        call.cancel()
    events = [entry["event"] for entry in await module_rig.noted(6, tool="blocking")]
    assert events == ["start", "end"] * 3


async def test_a_type_that_refuses_a_value_in_its_own_way(bridge):
    assert error_kind(await bridge.call("blocking", {"tag": "x", "size": {"n": 0}})) == "validation"


def test_a_bad_setting_is_quoted_unless_it_is_a_secret():
    for key, is_quoted in [("folder", True), ("db_password", False)]:
        with pytest.raises(SetupError, match=f"{key} must be") as raised:
            Section.read({key: 314159}, {key: readers.text})
        assert ("314159" in str(raised.value)) == is_quoted
