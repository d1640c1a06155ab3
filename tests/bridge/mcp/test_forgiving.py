"""What clients and models send, and what servers list, although it is not quite by the book."""

import contextlib
import json
import re
from http.client import HTTPConnection

import pytest

from tests.rig import error_kind, info, text, wait_for
from tests.rig.clients import bearer, http_client, messages, modern

CONFIG = """
bridge.allowed_origins = ["https://app.test"]
roles.all = { tools = ["*"], max_risk = 4, operator = true }
callers.ann = { tokens = ["ann"], roles = ["all"] }
callers.seeker = { tokens = ["seeker"], roles = ["all"], search_mode = true }
tools.s_pay = { risk = 3 }
tools.s_sloppy = { risk = 1 }
tools.s_down = { fallback = ["s_typed"] }
"""
CARD = {"type": "object", "properties": {"digits": {"type": "integer", "writeOnly": True}}}
TYPED = {
    "tag": {"type": "string"},
    "ids": {"type": "array", "items": {"type": "integer"}},
    "count": {"type": "integer", "nullable": True},
    "force": {"type": "boolean"},
    "card": CARD,
    "distinct": {"type": "array", "uniqueItems": True},
}
SLOPPY = {
    "tag": {"type": "string", "required": True},
    "size": {"type": "number", "minimum": 0, "exclusiveMinimum": True},
    "pair": {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]},
    "other": {"$ref": "#/$defs/Missing"},
    "vault": {"patternProperties": {"(": {"writeOnly": True}}},
}
SENT = {"ids": "[1, 2]", "count": "5", "force": "true"}
MEANT = {"ids": [1, 2], "count": 5, "force": True}
JAVA = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}


def tool(name, properties):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties}}


@pytest.fixture(scope="module")
async def bridge(module_rig):
    rig = module_rig
    rig.config(CONFIG)
    tools = [*(tool(name, TYPED) for name in ("typed", "pay", "down")), tool("sloppy", SLOPPY)]
    tools.append({"name": "untyped", "inputSchema": {"type": "any"}})
    server = rig.server("listed_server.py", str(rig.write("s.json", {"tools": tools})))
    rig.worker(rig.write("mcp.json", {"mcpServers": {"s": server}}))
    return await rig.bridge(token="ann").offers(*(f"s_{each['name']}" for each in tools))


@pytest.fixture
async def http():
    async with http_client(headers=bearer("ann")) as http:
        del http.headers["accept"]
        yield http


@pytest.fixture
def received(module_rig):
    """The arguments of each call with this tag, less the tag, as the server got them."""

    def find(tag):
        calls = [each["params"]["arguments"] for each in module_rig.journal(method="tools/call")]
        return [each for each in calls if each.pop("tag", None) == tag]

    return find


async def audited(bridge, result):
    async def records():
        found = (await bridge.get("/admin/audit")).json()["records"]
        return [each for each in found if each.get("call_id") == info(result)["id"]]

    await wait_for(records)
    return [each["arguments"] for each in await records()]


async def test_a_sloppy_schema_is_served_and_what_is_plain_in_it_holds(bridge, received):
    good = {"size": 0.5, "pair": ["a", 1], "other": [None]}
    assert text(await bridge.call("s_sloppy", good | {"tag": "sloppy"})) == "done"
    assert received("sloppy") == [good]
    for bad in ({}, {"tag": "", "size": 0}, {"tag": "", "pair": [1, "a"]}):
        assert error_kind(await bridge.call("s_sloppy", bad)) == "validation"
    assert text(await bridge.call("s_untyped")) == "done"


async def test_the_operator_is_warned_of_a_repair(bridge, module_rig):
    health = await bridge.health()
    assert (health["status"], health["problems"]) == ("ok", [])
    (warning,) = (each for each in health["warnings"] if "s_sloppy" in each)
    assert "left out #/properties/other/$ref" in warning
    assert warning in module_rig.processes[0].log


async def test_a_mark_in_a_part_that_was_left_out_still_masks(bridge):
    result = await bridge.call("s_sloppy", {"tag": "", "vault": {"(": "hidden"}})
    for arguments in await audited(bridge, result):
        assert arguments == {"tag": "", "vault": "***"}


async def test_null_fits_a_nullable_parameter(bridge, received):
    await bridge.call("s_typed", {"tag": "null", "count": None})
    assert received("null") == [{"count": None}]


async def test_approver_audit_log_tool_and_key_all_see_converted_values(bridge, http, received):
    sent = SENT | {"tag": "7", "card": '{"digits": "41112222"}'}
    key = {"toolbus/idempotency-key": "pay"}
    waiting = re.search(r"approve (\w+)`", text(await bridge.call("s_pay", sent, key)))[1]
    shown = (await bridge.get(f"/admin/approvals/{waiting}")).json()["arguments"]
    assert {name: shown[name] for name in MEANT} == MEANT
    approval = f"{bridge.base}/admin/approvals/{waiting}/approve"
    assert (await http.post(approval, headers=bearer("seeker"))).status_code == 200

    result = await bridge.call("s_pay", sent, key)
    meant = MEANT | {"card": {"digits": 41112222}}
    for again in (sent, meant | {"tag": "7"}):
        assert info(await bridge.call("s_pay", again, key)) == info(result) | {"repeat": True}
    assert received("7") == [meant]
    for arguments in await audited(bridge, result):
        assert arguments == MEANT | {"tag": "7", "card": {"digits": "***"}}


async def test_a_fallback_gets_converted_values(bridge, http, received):
    assert (await http.post(f"{bridge.base}/admin/tools/s_down/pause")).status_code == 200
    result = await bridge.call("s_down", SENT | {"tag": "fallback"})
    assert (info(result)["served_by"], received("fallback")) == ("s_typed", [MEANT])


async def test_search_mode_converts_its_own_arguments_and_the_tools(bridge, received):
    call = {"name": "s_typed", "arguments": json.dumps(SENT | {"tag": "searched"})}
    await bridge.call("call_tool", call, headers=bearer("seeker"))
    assert received("searched") == [MEANT]
    found = await bridge.call("search_tools", {"query": "ids", "limit": "2"}, {}, bearer("seeker"))
    assert len(found["structuredContent"]["tools"]) == 2


async def test_text_that_nests_too_deeply_is_refused(bridge):
    result = await bridge.call("s_typed", {"card": '{"a":' * 200 + "1" + "}" * 200})
    assert "more than 128 levels" in text(result)


async def test_what_is_too_deep_for_the_validator_is_refused_like_any_other(bridge):
    deep = json.loads("[" * 300 + "]" * 300)
    for sent in ([deep, deep], json.dumps([deep, deep])):
        assert error_kind(await bridge.call("s_typed", {"distinct": sent})) == "validation"


def in_era(era, method, params):
    if era == "newer":
        headers, body = modern(method, params)
        return {name: headers[name] for name in headers.keys() - {"Accept"}}, body
    return {}, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


@pytest.mark.parametrize("era", ["newer", "older"])
@pytest.mark.parametrize(
    ("path", "sent"),
    [
        ("/mcp", {}),
        ("/mcp", {"Accept": ""}),
        ("/mcp", {"Accept": "*/*"}),
        ("/mcp", {"Accept": "application/json"}),
        ("/mcp", {"Content-Type": "application/json; charset=UTF-8"}),
        ("/mcp", {"Content-Type": "Application/JSON"}),
        ("/mcp", {"Mcp-Session-Id": ""}),
        ("/mcp", JAVA),
        ("/mcp/", {}),
        ("/mcp?client=a", {}),
    ],
)
async def test_plain_http_clients_are_served(bridge, http, era, path, sent):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
    hello["clientInfo"] = {"name": "a", "version": "1"}
    for method, params, key in (
        ("server/discover", {}, "capabilities")
        if era == "newer"
        else ("initialize", hello, "capabilities"),
        ("tools/list", {"cursor": None}, "tools"),
        ("tools/call", {"name": "s_typed", "arguments": None}, "content"),
    ):
        headers, body = in_era(era, method, params)
        response = await http.post(bridge.base + path, headers=headers | sent, json=body)
        assert messages(response)[-1]["result"][key]


async def test_a_byte_order_mark_is_skipped(bridge, http):
    headers, body = modern("tools/call", {"name": "s_typed"})
    response = await http.post(
        bridge.url, headers=headers, content=json.dumps(body).encode("utf-8-sig")
    )
    assert text(response.json()["result"]) == "done"


def test_offers_of_http_2_are_ignored_on_one_connection_however_the_body_comes(bridge, received):
    headers, body = modern("tools/call", {"name": "s_typed", "arguments": {"tag": "java"}})
    whole = json.dumps(body).encode()
    with contextlib.closing(HTTPConnection("127.0.0.1", bridge.port, timeout=30)) as connection:
        for content in (whole, iter([whole[:9], whole[9:]]), whole):
            connection.request("POST", "/mcp", content, headers | JAVA | bridge.headers)
            assert text(json.load(connection.getresponse())["result"]) == "done"
        connection.request("CONNECT", f"127.0.0.1:{bridge.port}")
        assert connection.getresponse().status == 400
    assert len(received("java")) == 3


def cors_headers(response):
    return {k: v for k, v in response.headers.items() if k.startswith("access-control-")}


@pytest.mark.parametrize("origin", ["http://localhost:6274", "https://app.test"])
@pytest.mark.parametrize("path", ["/mcp", "/.well-known/oauth-protected-resource/mcp"])
async def test_a_preflight_needs_no_token(bridge, origin, path):
    asked = {"Access-Control-Request-Method": "POST", "Origin": origin}
    asked["Access-Control-Request-Headers"] = "authorization,mcp-param-region"
    async with http_client() as http:
        response = await http.options(bridge.base + path, headers=asked)
    given = cors_headers(response)
    assert (response.status_code, given["access-control-allow-origin"]) == (200, origin)
    assert given["access-control-allow-headers"] == "authorization,mcp-param-region"
    assert "access-control-allow-credentials" not in given


@pytest.mark.parametrize("method", ["OPTIONS", "GET"])
@pytest.mark.parametrize(
    ("origin", "path"),
    [
        *((each, "/mcp") for each in ("https://other.test", "null")),
        ("https://other.test", "/.well-known/oauth-protected-resource"),
        *(
            ("https://app.test", each)
            for each in ("/admin/tools", "/ui/", "/ui/session", "/healthz", "/metrics", "/")
        ),
    ],
)
async def test_no_other_origin_or_route_gets_cors_headers(bridge, http, method, origin, path):
    asked = {"Access-Control-Request-Method": "GET", "Origin": origin}
    assert not cors_headers(await http.request(method, bridge.base + path, headers=asked))
