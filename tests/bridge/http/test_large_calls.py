"""Large calls wait for room in bridges and workers, and hold up nobody else."""

import asyncio
import json

import pytest

from tests.rig import TOOLBUS, error_kind, rpc, text, wait_for
from tests.rig.clients import ACCEPT, TASKS, bearer, http_client, modern
from tests.rig.processes import clean_environment
from tests.rig.raw_http import head, peers, post, still_open

LARGE = "x" * 20_000_000
SHARE = 7
"""How many of those one caller has room for, with one tool."""
ANN = "Authorization: Bearer ann"
CONFIG = """
bridge.task_after = "100ms"
roles.agent.tools = ["*"]
callers.ann = { tokens = ["ann"], roles = ["agent", "operator"] }
callers.bob = { tokens = ["bob"], roles = ["agent"] }
tools.other.max_wait = "2s"
tools.single.concurrency = 1
"""


@pytest.fixture
async def bridge(rig):
    rig.config(CONFIG)
    rig.worker("sizes/large_tools.py")
    return await rig.bridge(token="ann").offers("read", "write", "other", "single")


async def answer(peer):
    return text(json.loads((await peer.response())[1])["result"])


async def test_large_calls_wait_unread_and_others_pass_them(rig, bridge):
    request = post("read", {"text": LARGE, "gate": "open", "tag": "held"}, ANN)
    with peers() as connect:
        flood = [await connect(bridge, *request) for _ in range(SHARE)]
        await rig.noted(SHARE, tag="held")
        # The system's buffers take all of this one, so it can be read after its client has left.
        left = await connect(bridge, *post("read", {"text": "x" * 1_100_000, "tag": "left"}, ANN))
        left.writer.close()
        await asyncio.sleep(0.5)
        flood += [await connect(bridge, *request) for _ in range(2)]
        for tool, size, who in (
            ("read", 1, "ann"),
            ("read", 400_000, "ann"),
            ("write", len(LARGE), "ann"),
            ("read", len(LARGE), "bob"),
        ):
            assert text(await bridge.call(tool, {"text": "x" * size}, {}, bearer(who))) == str(size)
        assert sum(bool(each.writer.transport.get_write_buffer_size()) for each in flood) == 2
        assert len(rig.journal(tag="held")) == SHARE
        rig.write("open", "")
        for each in flood:
            assert (await each.reader.readuntil(b'"isError":false')).count(b'"20000000"') == 1
        assert not rig.journal(tag="left")


@pytest.mark.interop
async def test_calls_that_wait_for_their_turn_keep_their_room_and_leave_some(rig, bridge):
    request = post("single", {"text": LARGE, "gate": "open", "tag": "ann"}, ANN)

    async def in_hand(count):
        return len((await bridge.get("/admin/calls?tool=single")).json()["live"]) == count

    with peers() as connect:
        flood = [await connect(bridge, *request) for _ in range(SHARE + 2)]
        await wait_for(lambda: in_hand(SHARE))
        bobs = bridge.begin("single", {"text": LARGE, "tag": "bob"}, {}, bearer("bob"))
        await wait_for(lambda: in_hand(SHARE + 1))
        assert sum(bool(each.writer.transport.get_write_buffer_size()) for each in flood) == 2
        rig.write("open", "")
        assert text(await bobs) == "20000000"
        await rig.noted(SHARE + 3)
        assert "bob" in [each["tag"] for each in rig.journal()[:4]]


@pytest.mark.interop
async def test_a_call_keeps_its_room_when_its_request_has_become_a_task(rig, bridge):
    arguments = {"text": LARGE, "gate": "open"}
    headers, call = modern("tools/call", {"name": "read", "arguments": arguments, "_meta": TASKS})
    body = json.dumps(call).encode()
    fields = (f"{name}: {value}" for name, value in headers.items() if name not in ACCEPT)
    start = head(f"Content-Length: {len(body)}", ANN, *fields)
    with peers() as connect:
        peer = await connect(bridge)  # Each request has room of its own, even on one connection.
        for _ in range(SHARE):
            peer.writer.write(start + body)
            assert json.loads((await peer.response())[1])["result"]["resultType"] == "task"
        waiting = await connect(bridge, *post("read", arguments, ANN))
        await bridge.call("write", {"text": LARGE})
        assert waiting.writer.transport.get_write_buffer_size()
        rig.write("open", "")
        await waiting.reader.readuntil(b'"20000000"')


async def test_stalled_uploads_keep_no_room_for_what_they_only_declare(bridge):
    start, body = post("read", {"text": LARGE}, ANN)
    chunked = head("Transfer-Encoding: chunked", ANN), b"%x\r\n" % len(body)
    with peers() as connect:
        stalled = [await connect(bridge, start, body[:100_000]) for _ in range(SHARE + 1)]
        stalled += [await connect(bridge, *chunked, body[:100_000]) for _ in range(SHARE + 1)]
        assert await answer(await connect(bridge, start, body)) == "20000000"
        assert await still_open(stalled) == stalled
        stalled[-1].writer.write(body[100_000:] + b"\r\n0\r\n\r\n")
        assert await answer(stalled[-1]) == "20000000"


async def test_a_worker_has_room_of_its_own_and_says_when_it_runs_out(rig, bridge):
    second = await rig.bridge(token="ann").offers("other")
    # Little JSON, but very much once parsed.
    held = bridge.begin("other", {"gate": "open"}, {"rows": [[]] * 700_000})
    await rig.noted()
    refused = await second.call("other", {}, {"rows": [[]] * 700_000})
    assert error_kind(refused) == "unavailable" and "other large calls" in text(refused)
    assert text(await second.call("other", {"text": "x" * 400_000})) == "400000"
    rig.write("open", "")
    assert text(await held) == "0" and len(rig.journal()) == 2


async def test_a_tool_with_large_results_starts_only_as_many_as_have_room(rig, bridge):
    await bridge.call("other", {"size": 30_000_000})
    calls = [bridge.begin("other", {"gate": "open", "tag": "held"}) for _ in range(5)]
    assert error_kind(await next(asyncio.as_completed(calls))) == "unavailable"
    assert len(rig.journal(tag="held")) == 3
    rig.write("open", "")
    await asyncio.gather(*calls)


async def test_a_result_waits_in_the_broker_while_slow_readers_have_the_room(rig, bridge):
    request = post("read", {"size": 30_000_000}, ANN)
    with peers() as connect:
        slow = [await connect(bridge, *request) for _ in range(3)]
        for each in slow:
            await each.reader.readuntil(b"xxx")
        waiting = asyncio.create_task((await connect(bridge, *request)).response())
        await rig.noted(4)
        assert len(text(await bridge.call("write", {"size": 30_000_000}))) == 30_000_000
        assert not waiting.done()
        slow[0].writer.transport.abort()
        assert len((await waiting)[1]) > 30_000_000


async def test_a_batch_can_have_more_results_than_there_is_room_for(bridge):
    sizes = [30_000_000] * 4 + [1]
    batch = [json.loads(post("read", {"size": n})[1]) | {"id": i} for i, n in enumerate(sizes)]
    async with http_client(headers=ACCEPT | bridge.headers) as http:
        answers = (await http.post(bridge.url, json=batch)).json()
    assert {each["id"]: len(text(each["result"])) for each in answers} == dict(enumerate(sizes))


async def test_json_that_would_expand_too_far_is_refused_unless_it_is_text(bridge):
    with peers() as connect:
        peer = await connect(bridge, *post("read", {"rows": [[]] * 2_000_000}, ANN))
        assert b" 413 " in (await peer.response())[0]
    assert text(await bridge.call("read", {"text": '"[' * 2_100_000})) == "4200000"


@pytest.mark.interop
async def test_too_many_waiting_are_told_that_they_did_not_run(rig, bridge):
    start, body = post("read", {"text": LARGE, "gate": "open"}, ANN)
    with peers() as connect:
        for _ in range(SHARE):
            await connect(bridge, start, body)
        await rig.noted(SHARE)
        waiting = [await connect(bridge, start, body[:40_000]) for _ in range(513)]
        answers = [asyncio.create_task(each.response()) for each in waiting]
        status, error = await next(asyncio.as_completed(answers))
        assert b" 503 " in status and b"retry-after" in status and b"did not run" in error
        assert text(await bridge.call("read", {"text": LARGE}, {}, bearer("bob"))) == "20000000"
        for each in answers:
            each.cancel()


async def test_large_arguments_are_still_audited_and_still_bind_a_question(bridge):
    asks = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}
    params = {"name": "confirm", "arguments": {"text": "x" * 100_000}, "_meta": asks}
    asking = (await rpc(bridge.url, "tools/call", params, bridge.headers))["result"]
    yes = {key: {"action": "accept", "content": {"go": True}} for key in asking["inputRequests"]}
    params |= {"requestState": asking["requestState"], "inputResponses": yes}
    assert text((await rpc(bridge.url, "tools/call", params, bridge.headers))["result"]) == "100000"

    async def starts():
        found = (await bridge.get("/admin/audit?kind=start")).text
        return "confirm" in found and found

    assert '"text":"xxx' in await wait_for(starts)


@pytest.mark.interop
async def test_large_calls_wait_on_stdio_too(rig, bridge):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    command = (*TOOLBUS, "bridge", "--stdio", *rig.options)
    host = await asyncio.create_subprocess_exec(*command, env=clean_environment(), **pipes)
    try:
        call = modern("tools/call", {"name": "read", "arguments": {"text": LARGE, "gate": "open"}})
        for number in range(count := SHARE + 5):
            host.stdin.write(json.dumps(call[1] | {"id": number}).encode() + b"\n")
        await rig.noted(SHARE)
        for _ in range(5):  # In this time it could have read the rest.
            await bridge.call("write", {"text": LARGE})
        assert host.stdin.transport.get_write_buffer_size()
        rig.write("open", "")
        for _ in range(count):
            assert text(json.loads(await host.stdout.readline())["result"]) == "20000000"
    finally:
        host.kill()
        await host.communicate()
