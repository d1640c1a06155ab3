"""The bridge's HTTP front: protocol eras, cancellation, and input that must be refused."""

import asyncio
import json

import pytest
from mcp import Client

from tests.rig import error_kind, rpc, text, wait_for
from tests.rig.clients import ACCEPT, http_client, messages, modern

CONFIG = """
tools.read.idempotent = true
tools.shell.on_cancel = "stop"
bridge.allowed_hosts = ["bus.test"]
"""


@pytest.fixture(scope="module")
async def bridges(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("shapes.py")
    module_rig.worker("scripted.py", env={"TOOLS": "read write shell"})
    return [
        await each.offers("echo", "read") for each in (module_rig.bridge(), module_rig.bridge())
    ]


@pytest.fixture
async def http():
    async with http_client(headers=ACCEPT) as http:
        yield http


async def start_session(http, url, version="2025-11-25"):
    hello = {
        "protocolVersion": version,
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    response = await http.post(url, json=request("initialize", hello))
    assert response.json()["result"]["protocolVersion"] == version
    assert response.json()["result"]["capabilities"]["tools"] == {"listChanged": True}
    headers = {"Mcp-Session-Id": response.headers["mcp-session-id"]}
    return headers | ({"MCP-Protocol-Version": version} if version > "2025-03-26" else {})


def request(method, params, id=1):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def slow(tool, tag, step="sleep 60"):
    return {"name": tool, "arguments": {"tag": tag, "script": {tool: [step]}}}


@pytest.mark.parametrize("version", ["2025-11-25", "2025-06-18", "2025-03-26"])
async def test_an_older_session_works_on_any_bridge(bridges, http, version):
    session = await start_session(http, bridges[0].url, version)
    call = request("tools/call", {"name": "echo", "arguments": {"text": "hi"}}, "x")
    response = (await http.post(bridges[1].url, headers=session, json=call)).json()
    assert (response["id"], text(response["result"])) == ("x", "hi")
    assert "resultType" not in response["result"]


async def test_a_2025_03_26_client_can_send_a_batch(bridges, http):
    session = await start_session(http, bridges[0].url, "2025-03-26")
    batch = [
        request("tools/call", {"name": "echo", "arguments": {"text": "hi"}}, 1),
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        request("ping", {}, 2),
    ]
    first, second = (await http.post(bridges[0].url, headers=session, json=batch)).json()
    assert (text(first["result"]), second["id"], second["result"]) == ("hi", 2, {})


@pytest.mark.parametrize("tool", ["read", "shell"])
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_cancels_a_running_tool(bridges, module_rig, mode, tool):
    tag = f"cancel {mode} {tool}"
    async with Client(bridges[0].url, mode=mode) as client:
        call = asyncio.create_task(client.call_tool(**slow(tool, tag)))
        await module_rig.noted(tag=tag)
        call.cancel()
        await module_rig.noted(tag=tag, event="stopped")


async def test_a_cancellation_reaches_its_own_session_on_another_bridge(bridges, module_rig, http):
    sessions = [await start_session(http, bridges[0].url) for _ in range(2)]
    calls = [
        asyncio.create_task(
            http.post(
                bridges[0].url,
                headers=each,
                json=request("tools/call", slow("read", tag, "until end")),
            )
        )
        for each, tag in zip(sessions, ("mine", "yours"), strict=True)
    ]
    await module_rig.noted(tag="mine"), await module_rig.noted(tag="yours")
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    assert (await http.post(bridges[1].url, headers=sessions[0], json=cancel)).status_code == 202
    assert messages(await calls[0]) == []
    await module_rig.noted(tag="mine", event="stopped")
    module_rig.write("end", "")
    assert text(messages(await calls[1])[-1]["result"]) == "read did yours"


async def test_an_older_clients_disconnect_does_not_cancel(bridges, module_rig, http):
    body = request("tools/call", slow("write", "left", "sleep 1"))
    call = asyncio.create_task(http.post(bridges[0].url, json=body))
    await module_rig.noted(tag="left")
    call.cancel()
    assert (await module_rig.noted(2, tag="left"))[-1]["event"] == "end"


async def test_clients_of_both_eras_hear_when_tools_come(bridges, module_rig):
    heard = []

    async def on_message(message):
        heard.append(message.method)

    url = bridges[0].url
    async with Client(url, mode="legacy", message_handler=on_message), Client(url) as client:
        async with client.listen(tools_list_changed=True) as changes:
            module_rig.worker("scripted.py", env={"TOOLS": "newcomer"})
            await anext(aiter(changes))
        await wait_for(lambda: "notifications/tools/list_changed" in heard)
        assert "newcomer" in [tool.name for tool in (await client.list_tools()).tools]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "evil.test"}, 421),
        ({"Host": "localhost.evil.test:80"}, 421),
        ({"Origin": "http://evil.test"}, 403),
        ({"Origin": "http://127.0.0.1.evil.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "BUS.test:443"}, 200),
        ({"Host": "[::1]:1", "Origin": "http://localhost:6274"}, 200),
    ],
)
async def test_host_and_origin(bridges, http, headers, status):
    own, body = modern("tools/call", {"name": "echo", "arguments": {"text": "hi"}})
    assert (await http.post(bridges[0].url, headers=own | headers, json=body)).status_code == status
    admin = await http.get(f"{bridges[0].base}/admin/dead", headers=headers)
    assert admin.status_code == (403 if "Origin" in headers else status)  # Only its own may.
    health = await http.get(f"{bridges[0].base}/healthz", headers=headers)
    assert (health.status_code, "tools" in health.json()) == (200, status == 200)


def nested(depth):
    headers, body = modern("tools/call", {"name": "anything", "arguments": {"value": "@"}})
    return headers, json.dumps(body).replace('"@"', "[" * depth + "]" * depth)


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"\xff\xfe", b"null", b"[]", b'{"method": "tools/call"}', b"[" * 100_000],
    ids=lambda body: repr(body[:24]),
)
@pytest.mark.parametrize("era", ["2026-07-28", "2025-11-25"])
async def test_malformed_bodies_are_refused(bridges, http, body, era):
    response = await http.post(bridges[0].url, headers={"MCP-Protocol-Version": era}, content=body)
    assert response.status_code == 400 and response.json()["error"]["code"] < 0
    assert text(await bridges[0].call("echo", {"text": "alive"})) == "alive"


async def test_nesting_has_a_limit(bridges, http):
    async def send(depth):
        headers, body = nested(depth)
        return (await http.post(bridges[0].url, headers=headers, content=body)).json()

    assert not (await send(100))["result"]["isError"]
    assert "more than 128 levels" in text((await send(500))["result"])
    assert (await send(50_000))["error"]["code"] == -32700


@pytest.mark.parametrize("field", ["arguments", "_meta"])
async def test_nesting_near_the_recursion_limit_is_refused_like_any_other(bridges, http, field):
    """What the parser has just taken may be too deep to encode, further down the stack."""
    params = {"name": "anything", "arguments": {"value": 1}, field: {"value": "@"}}
    headers, body = modern("tools/call", params)
    for depth in range(940, 1001):
        content = json.dumps(body).replace('"@"', "[" * depth + "]" * depth)
        response = await http.post(bridges[0].url, headers=headers, content=content)
        assert response.status_code in (200, 400), depth
        if error := response.json().get("error"):
            assert error["code"] == -32700, depth
        else:
            assert "more than 128 levels" in text(response.json()["result"]), depth


async def test_an_oversized_body_is_refused_before_it_is_sent(bridges):
    reader, writer = await asyncio.open_connection("127.0.0.1", bridges[0].port)
    writer.write(b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99000000\r\n\r\n")
    assert b" 413 " in await reader.readline()
    writer.close()


@pytest.mark.parametrize(
    "meta",
    [
        {"toolbus/deadline-seconds": "soon"},
        {"toolbus/deadline-seconds": -1},
        {"toolbus/version": "newest, please"},
        {"toolbus/idempotency-key": 7},
    ],
)
async def test_a_bad_meta_value_is_named(bridges, meta):
    response = await rpc(bridges[0].url, "tools/call", {"name": "echo", "_meta": meta})
    assert response["error"]["code"] == -32602 and next(iter(meta)) in response["error"]["message"]


async def test_callers_text_stays_out_of_subjects_and_headers(bridges):
    nasty = "a.*.> \r\nPUB x 1\r\n" * 100_000
    meta = {"traceparent": nasty, "baggage": nasty, "progressToken": nasty}
    result = await bridges[0].call(
        "echo", {"text": "hi"}, meta | {"toolbus/idempotency-key": nasty}
    )
    assert (text(result), error_kind(result)) == ("hi", None)
    assert "Lost NATS" not in bridges[0].log
