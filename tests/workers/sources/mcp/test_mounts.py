"""Existing stdio servers behind a worker."""

import asyncio
import json
import re

import pytest
from mcp import Client, MCPError

from tests.rig import error_kind, expect_traceback, info, rpc, text


@pytest.fixture(scope="module")
async def bridge(module_rig):
    rig = module_rig
    rig.config('[tools."*"]\nbackoff = "100ms"')
    servers = {
        "raw": rig.server("raw_server.py", "flawed", env=rig.env | {"MINE": "${GIVEN}"}),
        "my.docs": rig.server("raw_server.py", "odd-names"),
        "plain": rig.server("raw_server.py", "versioned", "taciturn", prefix=""),
        "old": rig.server("raw_server.py", "fragile"),
        "unruly": rig.server("raw_server.py", "unruly"),
        "missing": {"command": "no-such-program"},
        "secretive": {"command": "true", "args": ["${NO_SUCH_VARIABLE}"]},
        "off": {"command": "no-such-program", "disabled": True},
    }
    rig.worker(rig.write("mcp.json", {"mcpServers": servers}), env={"GIVEN": "1", "SECRET": "2"})
    return await rig.bridge().offers("raw_echo", "echo", "old_echo", "unruly_echo")


async def test_definitions_are_listed_unchanged_from_every_page(bridge):
    tools = await bridge.tools()
    echo = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    assert tools["raw_echo"] == echo | {"name": "raw_echo", "x-vendor": {"kept": None}}
    async with Client(bridge.url) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == set(tools)
    assert len([name for name in tools if name.startswith("raw_")]) == 10


async def test_two_servers_with_the_same_tool_and_their_versions(bridge):
    versions = [info(await bridge.call(name))["version"] for name in ("echo", "raw_echo")]
    assert versions == ["2.1.0", "0.0.0"]


async def test_only_what_is_broken_is_withheld_and_the_operator_is_told_why(bridge):
    health = await bridge.health()
    problems = "\n".join(health["problems"])
    for words in ["wordy.*description", "without a name"]:
        assert re.search(words, problems), problems
    assert re.search("raw_floaty.*x/type.*raw_remote.*left out #/.ref", str(health["warnings"]))
    assert "'no-such-program'" in problems and "NO_SUCH_VARIABLE" in problems
    assert "'off'" not in problems and health["status"] == "degraded"


async def test_odd_names_are_made_safe_and_route_to_their_tools(bridge):
    names = [name for name in await bridge.tools() if name.startswith("my_docs")]
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    reached = {json.loads(text(await bridge.call(name)))[0] for name in names}
    assert reached == {"get:page", "get_page", "x" * 70, "x" * 71, "\u641c\u7d22", "\u67e5\u627e"}


async def test_a_draft_07_schema_is_enforced(bridge):
    def tree(name):
        return {"root": {"name": "\u00e9t\u00e9", "children": [{"name": name}]}}

    assert json.loads(text(await bridge.call("raw_tree", tree("\u6728")))) == [
        "tree",
        tree("\u6728"),
    ]
    assert "root.children.0.name" in text(await bridge.call("raw_tree", tree("n0")))


async def test_a_result_passes_unchanged(bridge):
    result = {
        "content": [
            {"type": "image", "data": "AAAA", "mimeType": "image/png", "extra": [None]},
            {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
            {"type": "resource_link", "uri": "file:///a", "name": "a"},
            {"type": "hologram"},
        ],
        "structuredContent": {"z": None, "a": 2**70},
        "_meta": {"theirs": 1},
        "unknown": True,
    }
    got = await bridge.call("raw_answer", {"result": result})
    del got["resultType"], got["_meta"]["toolbus/call"]
    del got["_meta"]["io.modelcontextprotocol/serverInfo"]
    assert json.dumps(got) == json.dumps(result)


@pytest.mark.parametrize(("code", "seen"), [(-32602, -32602), (7, 7), (-32000, -32603)])
async def test_a_json_rpc_error_passes_with_transport_codes_remapped(bridge, code, seen):
    error = {"code": code, "message": "No.", "data": [1]}
    call = {"name": "raw_answer", "arguments": {"error": error}}
    assert (await rpc(bridge.url, "tools/call", call))["error"] == error | {"code": seen}


@pytest.mark.parametrize("code", [-32002, -32042])
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_retired_error_code_reaches_only_older_clients(bridge, mode, code):
    error = {"code": code, "message": "Sign in first.", "data": {"elicitations": []}}
    async with Client(bridge.url, mode=mode) as client:
        with pytest.raises(MCPError) as raised:
            await client.call_tool("raw_answer", {"error": error})
    seen = code if mode == "legacy" else -32603
    assert raised.value.error.model_dump() == error | {"code": seen}


@pytest.mark.parametrize("size", [200_000, 20_000_000])
async def test_large_results_arrive_whole(bridge, size):
    assert len(text(await bridge.call("raw_sized", {"size": size}))) == size


async def test_clients_with_the_same_request_id_get_their_own_answers(bridge):
    results = await asyncio.gather(*(bridge.call("raw_echo", {"n": n}) for n in range(10)))
    assert [json.loads(text(each))[1] for each in results] == [{"n": n} for n in range(10)]


async def test_a_server_gets_its_own_environment_and_logs_through_the_worker(bridge, module_rig):
    environment = json.loads(text(await bridge.call("raw_environment")))
    assert environment["MINE"] == "1" and not {"SECRET", "GIVEN"} & set(environment)
    assert "[raw] a line on stderr" in module_rig.processes[0].log


async def test_progress_arrives_in_order(bridge):
    seen = []

    async def on_progress(progress, *_):
        seen.append(progress)

    async with Client(bridge.url) as client:
        await client.call_tool("raw_progress", progress_callback=on_progress)
    assert seen == [1, 2, 3, 4]


async def test_a_cancelled_call_is_cancelled_upstream_and_not_delivered_again(bridge, module_rig):
    call = bridge.begin("raw_slow_read", {"tag": "cancelled", "seconds": 10})
    await module_rig.noted(tag="cancelled")
    call.cancel()
    await module_rig.noted(event="cancelled")
    assert await module_rig.broker.queued(module_rig.namespace) == {}


async def test_when_a_server_dies_reads_finish_and_the_write_is_unknown(bridge, module_rig):
    reads = [bridge.begin("raw_slow_read", {"tag": "read", "seconds": 1}) for _ in range(20)]
    await module_rig.noted(20, tag="read")
    assert error_kind(await bridge.call("raw_append_and_exit")) == "outcome_unknown"
    assert [(await each).get("isError") for each in reads] == [None] * 20
    assert len(module_rig.journal(tool="append_and_exit")) == 1


async def test_an_abandoned_calls_question_is_shown_to_nobody(bridge, module_rig):
    shown = []

    async def elicit(_, params):
        shown.append(params.message)

    late = {"tag": "the first caller's secret", "seconds": 2}
    await bridge.call("unruly_late_question", late, {"toolbus/deadline-seconds": 0.5})
    async with Client(bridge.url, elicitation_callback=elicit) as client:
        await client.call_tool("unruly_slow_read", {"seconds": 3})
    assert (await module_rig.noted(event="answered"))[0]["refused"] and not shown


async def test_nonsense_and_an_exit_behind_a_living_child_are_survived(bridge):
    expect_traceback("OverflowError: int too large to convert to float")
    error = (await rpc(bridge.url, "tools/call", {"name": "unruly_nonsense"}))["error"]
    assert error == {"code": -32603, "message": "boom"}
    assert "its server was lost" in text(await bridge.call("unruly_abscond"))
    assert not (await bridge.call("unruly_echo")).get("isError")
