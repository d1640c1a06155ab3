"""`max_result` on a running bus, and reading the rest."""

import asyncio
import base64
import json
import re
import shlex
import time

import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.fixtures.long_tools import lines_of, noise_of
from tests.rig import Rig, error_kind, free_port, info, rpc, text, wait_for
from tests.rig.clients import TASKS, bearer, http_client
from tests.rig.docs import blocks
from tests.rig.older import OlderClient
from tests.rig.setups.limited import limited_rig
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.model.tools import apps
from toolbus.stores import kept_results

READER, WHOLE, LIMIT = "toolbus_read_result", {"toolbus/whole-result": True}, 8192
GUIDE = "docs/guides/long-results.md"
CONFIG = f"""
bridge.task_after = "200ms"
tools."long_*".max_result = "8KB"
encryption.keys = ["{base64.b64encode(bytes(32)).decode()}"]
roles.all = {{ tools = ["*"], operator = true }}
roles.tight = {{ max_result = "2KB" }}
roles.free = {{ tools = ["unlimited"] }}
callers.ann = {{ tokens = ["ann"], roles = ["all"] }}
callers.bob = {{ tokens = ["bob"], roles = ["all"] }}
callers.hoarder = {{ tokens = ["hoarder"], roles = ["all"] }}
callers.leaver = {{ tokens = ["leaver"], roles = ["all"] }}
callers.free = {{ tokens = ["free"], roles = ["free"] }}
callers.small = {{ tokens = ["small"], roles = ["all", "tight"], max_result = "4KB" }}
callers.seeker = {{ tokens = ["seeker"], roles = ["all"], search_mode = true }}
"""


@pytest.fixture(scope="module")
async def rig(tmp_path_factory, nats_server):
    folder = tmp_path_factory.mktemp("rig")
    async with limited_rig(folder, nats_server, "", "max_file_store: 60MB") as rig:
        yield rig


@pytest.fixture(scope="module")
async def bridges(rig):
    rig.config(CONFIG)
    rig.worker("long_tools.py")
    rig.worker(rig.write("mcp.json", {"mcpServers": {"long": rig.server("long_server.py")}}))
    started = [rig.bridge(token="ann"), rig.bridge(token="ann")]
    return [await each.offers("lines", "export", "long_story") for each in started]


def size(result):
    return len(json.dumps(result, separators=(",", ":"), ensure_ascii=False).encode())


def notice(result):
    return result["content"][-1]["text"]


def read(bridge, result, caller="ann", **arguments):
    arguments["handle"] = info(result)["cut"]["handle"]
    return bridge.call(READER, arguments, headers=bearer(caller))


async def joined(bridge, result, caller="ann", limit=LIMIT):
    """What a model has after it has followed each notice."""
    whole = ""
    while True:
        assert size(result) <= limit
        whole += text(result)
        if not (call := re.search(rf"{READER} with (\{{.*?\}})", notice(result))):
            return whole
        result = await bridge.call(READER, json.loads(call[1]), headers=bearer(caller))


async def stored(rig):
    async with rig.broker.jetstream() as js:
        state = (await js.stream_info(f"KV_{rig.namespace}_payloads", ">")).state
    return {subject for subject in state.subjects or () if ".results." in subject}


async def listed(bridge, caller):
    answer = await rpc(bridge.url, "tools/list", {}, bearer(caller))
    return {tool["name"] for tool in answer["result"]["tools"]}


async def test_pages_from_any_bridge_join_to_the_whole(bridges, rig):
    result = await bridges[0].call("lines", {"count": 9000})
    assert size(result) > 0.85 * LIMIT and text(result).endswith("\n")
    assert await joined(bridges[1], result) == lines_of(9000)
    assert info(result)["cut"]["length"] == len(lines_of(9000))
    async with rig.broker.jetstream() as js:
        for subject in await stored(rig):
            message = await js.get_last_msg(f"KV_{rig.namespace}_payloads", subject)
            assert message.data.startswith(b"\x00\x01"), "it is not encrypted"


async def test_what_fits_or_is_for_a_program_is_unchanged_and_not_stored(bridges, rig):
    before = await stored(rig)
    for tool, count, meta, caller in (
        ("lines", 200, {}, "ann"),
        ("unlimited", 9000, {}, "ann"),
        ("lines", 9000, WHOLE, "small"),
    ):
        result = await bridges[0].call(tool, {"count": count}, meta, bearer(caller))
        assert result["content"] == [{"type": "text", "text": lines_of(count)}]
        assert "cut" not in info(result)
    assert await stored(rig) == before


async def test_the_smallest_limit_counts(bridges):
    for tool, caller, limit in (("unlimited", "small", 2048), ("broken", "ann", LIMIT)):
        result = await bridges[0].call(tool, {"count": 500}, headers=bearer(caller))
        assert info(result)["cut"]["limit"] == limit >= size(result)
    assert "This result is from lines" in notice(result)
    result = await bridges[0].call("lines", {"count": 300}, headers=bearer("small"))
    assert await joined(bridges[0], result, "small", 2048) == lines_of(300)
    assert size(await read(bridges[0], result, "small", find="line")) <= 2048
    error = await bridges[0].call("complains")
    assert error["isError"] and await joined(bridges[0], error) == lines_of(2000)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_official_client_takes_cut_data(bridges, mode):
    async with http_client(headers=bearer("ann")) as http:
        transport = streamable_http_client(bridges[0].url, http_client=http)
        async with Client(transport, mode=mode) as client:
            result = await client.call_tool("rows", {"count": 50_000})
            rows = result.structured_content
            rows = rows["result"] if mode == "legacy" else rows
            assert f"the first {len(rows)} of 50,000 items" in rows[-1].pop("toolbus_notice")
            assert rows == json.loads(result.content[0].text) and len(rows) > 50
            cut = result.meta["toolbus/call"]["cut"]
            page = await client.call_tool(READER, {key: cut[key] for key in ("handle", "offset")})
            assert page.content[0].text.startswith(f',{{"id":{len(rows)},')
            unfit = await client.call_tool("matrix")
            assert unfit.is_error and "matrix ran and succeeded" in unfit.content[-1].text
            story = await client.call_tool("long_story")
            assert story.structured_content == {
                "result": f"{story.content[0].text}…",
                "toolbus_notice": story.content[1].text,
            }


async def test_a_servers_own_error_is_cut_and_its_apps_calls_are_not(bridges):
    bridge, story = bridges[0], "Once upon a time.\n" * 2000
    error = (await rpc(bridge.url, "tools/call", {"name": "long_refuse"}, bridge.headers))["error"]
    assert error["code"] == 4001 and size(error) <= LIMIT
    start, _, told = error["message"].rpartition("\n\n")
    assert await joined(bridge, {"content": [{"text": start}, {"text": told}]}) == story
    host = {"io.modelcontextprotocol/clientCapabilities": apps.CAPABILITY}
    assert await joined(bridge, await bridge.call("long_story", meta=host)) == story
    for name in ("story", "long_draft"):
        assert text(await bridge.call(name, meta=host)) == story


async def test_a_search_finds_every_match_once(bridges):
    whole, result = lines_of(30_000), await bridges[0].call("lines", {"count": 30_000})
    # The last of these lies across the end of a chunk.
    for find in ('00: "CAFÉ', "line 0:", "29999", ".*", whole[99_960:100_040]):
        found, offset = [], 0
        while offset is not None:
            answer = await read(bridges[1], result, find=find, offset=offset)
            assert size(answer) <= LIMIT
            found += map(int, re.findall(r"^offset (\d+): ", text(answer), re.MULTILINE))
            offset = info(answer)["cut"].get("offset")
        assert found == [each.start() for each in re.finditer(re.escape(find.lower()), whole)]
    assert text(await read(bridges[0], result, offset=found[0], length=80)) == find
    rows = await bridges[0].call("rows", {"count": 9000})
    assert '{"id":8999,' in text(await read(bridges[0], rows, find="ROW 8999"))


async def test_the_reader_forgives_what_is_plain_and_explains_the_rest(bridges):
    result = await bridges[0].call("lines", {"count": 900})
    assert text(await read(bridges[0], result, offset="5", length=2.0, find=None)) == "0:"
    assert text(await read(bridges[0], result, offset=None, find="")).startswith("line 0")
    assert "line 899" in text(await read(bridges[0], result, find=899))
    assert "ends at offset" in text(await read(bridges[0], result, offset=10**30))
    assert "No match" in text(await read(bridges[0], result, offset=10**30, find="line"))
    for wrong in ({"offset": -1}, {"offset": "next"}, {"find": "x" * 9000}, {"query": "a"}):
        answer = await read(bridges[0], result, **wrong)
        assert error_kind(answer) == "validation" and size(answer) < 2048
    for handle in ("*", ">", "a b", "0" * 16):
        assert error_kind(await bridges[0].call(READER, {"handle": handle})) == "not_found"


async def test_only_its_caller_reads_a_result_and_only_while_it_may(bridges, rig):
    bridge = bridges[0]
    result = await bridge.call("lines", {"count": 901}, headers=bearer("leaver"))
    expired = await bridge.call(READER, {"handle": "0" * 16})
    assert await read(bridge, result, "bob") == expired
    assert not (await read(bridge, result, "leaver"))["isError"]
    assert READER in await listed(bridge, "leaver") and READER not in await listed(bridge, "free")
    rig.config(CONFIG.replace('["leaver"], roles = ["all"]', '["leaver"], roles = ["free"]'))
    await bridge.logged("Reloaded callers")
    assert await read(bridge, result, "leaver") == expired
    assert READER not in await listed(bridge, "leaver")

    async def is_counted():
        found = await bridge.get(f"/admin/audit?kind=summary&caller=leaver&tool={READER}")
        return {each["outcome"] for each in found.json()["records"]} == {"success", "not_found"}

    await wait_for(is_counted)


async def test_search_mode_has_the_reader_both_ways(bridges):
    def call(tool, **arguments):
        return bridges[0].call(tool, arguments, headers=bearer("seeker"))

    assert READER in await listed(bridges[0], "seeker")
    assert (await call("describe_tool", name=READER))["structuredContent"]["name"] == READER
    result = await call("call_tool", name="lines", arguments={"count": 900})
    assert await joined(bridges[0], result, "seeker") == lines_of(900)
    arguments = {"handle": info(result)["cut"]["handle"], "length": 6}
    assert text(await call("call_tool", name=READER, arguments=arguments)) == "line 0"


async def test_a_task_gives_the_same_cut_on_every_poll_and_stores_once(bridges, rig):
    async def result_of(bridge, task):
        async def ended():
            params = {"taskId": task["taskId"], "_meta": TASKS}
            answer = await rpc(bridge.url, "tasks/get", params, bridge.headers)
            return answer["result"].get("result")

        return await wait_for(ended)

    arguments = {"count": 902, "seconds": 0.6}
    task, whole = [await bridges[0].call("lines", arguments, TASKS | each) for each in ({}, WHOLE)]
    first, before = await result_of(bridges[0], task), await stored(rig)
    await asyncio.sleep(1.1)  # Another copy would now have another key.
    assert await result_of(bridges[1], task) == first and await stored(rig) == before
    assert await joined(bridges[1], first) == lines_of(902)
    assert text(await result_of(bridges[1], whole)) == lines_of(902)


async def test_an_undone_delivery_puts_back_the_whole(bridges, rig):
    client, arguments = await OlderClient.of(bridges[0]), {"tag": "undone", "size": 50_000}
    call = client.begin(bridges[0], "export", arguments)
    assert "do not repeat the call" in notice(await call)
    await asyncio.sleep(0.3)  # The result leaves the broker meanwhile.
    await client.cancel(bridges[0], call)
    assert text(await bridges[1].call("export", arguments, WHOLE)) == noise_of(**arguments)
    assert len(rig.journal(tag="undone")) == 1


async def test_a_caller_pushes_out_only_its_own_reads_and_loses_no_write(bridges, rig):
    bridge, hoarder = bridges[0], bearer("hoarder")

    def call(tool, tag, headers=hoarder, meta=None):
        return bridge.call(tool, {"tag": tag, "size": 450_000}, meta, headers)

    async def is_kept(result, caller="hoarder"):
        return not (await read(bridge, result, caller))["isError"]

    bobs, write = await call("noise", "b", bearer("bob")), await call("export", "first")
    reads = [await call("noise", f"r{n}") for n in range(12)]
    assert not await is_kept(reads[0]) and await is_kept(reads[-1])
    for n in range(12):
        if "handle" not in info(last := await call("export", f"w{n}"))["cut"]:
            break
    assert "could not be kept yet" in notice(last) and size(last) <= LIMIT
    assert await is_kept(write) and await is_kept(bobs, "bob")
    assert "Ask the tool for less" in notice(await call("noise", "refused"))
    assert text(await call("export", f"w{n}", meta=WHOLE)) == noise_of(f"w{n}", 450_000)
    assert len(rig.journal(tag=f"w{n}")) == 1
    assert await is_kept(await call("noise", "b2", bearer("bob")), "bob")
    assert text(await bridge.call("unlimited", {"count": 60_000})) == lines_of(60_000)


async def test_the_limit_is_shown_and_the_readers_name_is_reserved(bridges, rig):
    remote = ("--url", bridges[0].base, "--token", "ann")
    assert re.search(r"small .* 2KB", (await rig.run("callers", *remote))[1])
    assert '"8KB", from its decorator' in (await rig.run("status", "lines", *remote))[1]
    assert "handle" in (await bridges[0].tools())[READER]["inputSchema"]["properties"]
    assert f"{READER} is reserved" in (await bridges[0].get("/healthz")).text


async def test_a_bridge_tightens_a_limit_and_tells_its_client_on_stdio(bridges, rig):
    keys, changes = CONFIG.splitlines()[3], []
    own = 'roles.operator.tools = ["unlimited", "read_log"]\ntools.read_log.max_result = "3KB"'
    file = rig.write("stdio.toml", f"{keys}\n{own}\n")

    async def hear(message):
        changes.append(getattr(message, "method", ""))

    command = rig.stdio("bridge", "--stdio", "--config", str(file), *rig.options)
    async with Client(command, mode="legacy", message_handler=hear) as client:
        assert [each.name for each in (await client.list_tools()).tools] == ["unlimited"]
        changes.clear()
        rig.worker(rig.write("log.py", blocks(GUIDE, "python")[0]))
        await wait_for(lambda: "notifications/tools/list_changed" in changes)
        assert READER in [each.name for each in (await client.list_tools()).tools]
        cut = (await client.call_tool("read_log")).meta["toolbus/call"]["cut"]
        page = await client.call_tool(READER, {"handle": cut["handle"], "length": 6})
        assert (cut["limit"], page.content[0].text) == (3072, "order ")


async def test_a_result_expires_and_is_swept(bridges, rig, monkeypatch):
    result = await bridges[0].call("lines", {"count": 903})
    bus = Bus(rig.nats, rig.namespace, Config.load(rig.folder / "toolbus.toml"), "worker")
    await bus.open(apply_settings=False)
    try:
        await bus.payloads.sweep()
        assert await bus.kept_results.find("ann", handle := info(result)["cut"]["handle"])
        real = time.time
        monkeypatch.setattr(time, "time", lambda: real() + kept_results.KEEP + 1)
        assert not await bus.kept_results.find("ann", handle)
        await bus.payloads.sweep()
    finally:
        monkeypatch.undo()
        await bus.close()
    assert not await stored(rig)


async def test_the_guide(tmp_path):
    page, port = GUIDE, free_port()
    lines = "".join(blocks(page, "sh")).splitlines()
    with Rig(tmp_path) as rig:
        rig.write("tools.py", blocks(page, "python")[0])
        dev = rig.start("dev", "tools.py", "--port", port, "--nats-port", free_port())
        await dev.logged("is ready")

        async def said(line):
            return (await rig.run(*shlex.split(line)[1:], "--url", f"127.0.0.1:{port}"))[1]

        told = (await said(lines[0])).splitlines()[-1]
        handle = re.search(r'"handle":"(\w+)"', told)[1]
        assert told.replace(handle, "HANDLE") == " ".join(blocks(page, "text")[0].split())
        assert "order 31337 failed" in await said(lines[1].replace("HANDLE", handle))
        assert "order 99999 shipped" in await said(lines[2])
