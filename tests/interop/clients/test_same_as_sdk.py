"""Our `tools/call` handler answers as the SDK's own server does, whatever it is sent.

One SDK server is run twice: on HTTP as the reference, and on stdio behind the bus. Each request
goes to both, and must get the same status, id, error code and result. The differences are:

- our `_meta`, and the server's name in it;
- the wording of errors and of schema violations;
- 2025-03-26 batches, which the SDK does not take;
- session ids, which the stateless SDK ignores and the bridge checks;
- what the bridge forgives. The reference gets that as it was meant, and converts a count itself.
"""

import base64
import http.client
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.rig import Process, free_port
from tests.rig.clients import MODERN

SERVER = """
import asyncio, contextlib, json, sys
import jsonschema, mcp_types as types, uvicorn
from mcp import MCPError
from mcp.server import Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.stdio import stdio_server

properties = {
    "region": {"type": "string", "x-mcp-header": "Region"},
    "count": {"type": "integer", "x-mcp-header": "Count"},
}
SCHEMAS = {"echo": {"type": "object"}, "routed": {"type": "object", "properties": properties}}

async def list_tools(context, params):
    tools = [types.Tool(name=name, input_schema=schema) for name, schema in SCHEMAS.items()]
    return types.ListToolsResult(tools=tools)

async def call_tool(context, params):
    if params.name not in SCHEMAS:
        raise MCPError(types.INVALID_PARAMS, "Unknown tool")
    arguments = params.arguments or {}
    if params.name == "routed" and isinstance(arguments.get("count"), str):
        with contextlib.suppress(ValueError):
            arguments["count"] = json.loads(arguments["count"])
    is_valid = jsonschema.Draft202012Validator(SCHEMAS[params.name]).is_valid(arguments)
    content = [types.TextContent(text=json.dumps(arguments))]
    return types.CallToolResult(content=content, is_error=not is_valid)

server = Server(
    "reference", on_list_tools=list_tools, on_call_tool=call_tool, get_tool_input_schema=SCHEMAS.get
)
server.middleware = [RequestStateBoundary(RequestStateSecurity.ephemeral(), default_audience=None)]

async def serve_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())

if sys.argv[1:]:
    app = server.streamable_http_app(json_response=True, stateless_http=True)
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=False)
else:
    asyncio.run(serve_stdio())
"""

PREFIX = "io.modelcontextprotocol/"
OLDER = ["2025-11-25", "2025-06-18", "2025-03-26"]
ABSENT = object()

scalars = st.none() | st.booleans() | st.integers() | st.text(max_size=8)
scalars |= st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=4,
)
ANYTHING = [ABSENT, None, True, 0, -1, 1.0, 1.5, 2**70, "", "x", [], [1], {}, {"a": 1}]

# What can be put at each place in the body, beside ANYTHING.
BODY = {
    ("jsonrpc",): ["1.0", 2.0, "2"],
    ("id",): ["1", "\u00e9\n"],
    ("method",): ["tools/Call", "tools/call "],
    ("params",): [["echo", {}]],
    ("result",): [],
    ("error",): [{"code": 1, "message": "No."}],
    ("unknown",): [],
    ("params", "name"): ["missing", "Echo", "echo", "routed", "\u00e9"],
    ("params", "arguments"): ["{}"],
    ("params", "arguments", "region"): ["eu", " eu", "\u00e9"],
    ("params", "arguments", "count"): [7, "7"],
    ("params", "task"): [{"ttl": 1000}, {"ttl": "soon"}],
    ("params", "requestState"): [],
    ("params", "inputResponses"): [{"a": {"action": "decline"}}, {"a": {"action": "?"}}],
    ("params", "request_state"): [],
    ("params", "meta"): [],
    ("params", "_meta"): [],
    ("params", "_meta", "progressToken"): [],
    ("params", "_meta", "traceparent"): [f"00-{'1' * 32}-{'2' * 16}-01"],
    ("params", "_meta", "example.com/theirs"): [],
    ("params", "_meta", PREFIX + "protocolVersion"): [MODERN, *OLDER, "2099-01-01"],
    ("params", "_meta", PREFIX + "clientCapabilities"): [
        {"sampling": {}},
        {"sampling": True},
        {"elicitation": []},
        {"extensions": 1},
        {"extensions": {"example.com/x": {}}},
    ],
    ("params", "_meta", PREFIX + "clientInfo"): [{"name": "a", "version": "1"}, {"name": "a"}],
    ("params", "_meta", PREFIX + "logLevel"): ["debug", "loud"],
}
HEADERS = {
    "MCP-Protocol-Version": [MODERN, *OLDER, "2024-11-05", "2099-01-01", "latest"],
    "Mcp-Method": ["tools/call", "tools/list", "TOOLS/CALL", " tools/call "],
    "Mcp-Name": ["echo", "routed", "ECHO", "=?base64?ZWNobw==?=", "=?base64?ZWNobw?="],
    "Mcp-Param-Region": ["eu", "us", "=?base64?ZXU=?=", "=?base64?!?=", "\u00e9"],
    "Mcp-Param-Count": ["7", "7.0", "07", "seven"],
    "Mcp-Param-Other": ["x"],
    "Accept": [
        "application/json",
        "text/event-stream",
        "text/event-stream, application/json",
        "*/*",
        "application/*",
        "text/html",
        "APPLICATION/JSON",
        "application/json;q=0, text/event-stream",
    ],
    "Content-Type": [
        "application/json",
        "application/json; charset=utf-8",
        "application/json ; charset=utf-8",
        "Application/JSON",
        "application/json-patch+json",
        "text/plain",
        "text/plain, application/json",
    ],
}
DAMAGE = {
    "empty": lambda body: b"",
    "cut short": lambda body: body[:-1],
    "sent twice": lambda body: body + body,
    "padded": lambda body: b" \n" + body + b"\r\n",
    "byte order mark": lambda body: b"\xef\xbb\xbf" + body,
    "UTF-16": lambda body: body.decode().encode("utf-16"),
    "not UTF-8": lambda body: body[:-1] + b', "x": "\xff"}',
    "lone surrogate": lambda body: body[:-1] + b', "x": "\\ud800"}',
    "NaN": lambda body: body[:-1] + b', "x": NaN}',
    "two ids": lambda body: body[:-1] + b', "id": 2}',
    "two methods": lambda body: b'{"method": "tools/list", ' + body[1:],
    "a string": lambda body: json.dumps(body.decode()).encode(),
    "an empty batch": lambda body: b"[]",
}


def header_value(value):
    words = str(value)
    is_plain = words.isascii() and words.isprintable() and words == words.strip()
    return words if is_plain else f"=?base64?{base64.b64encode(words.encode()).decode()}?="


def well_formed(protocol, tool, arguments, request_id=1):
    """The headers, as pairs so that they can repeat, and the message."""
    params = {"name": tool, "arguments": arguments, "_meta": {}}
    headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    if protocol:
        headers["MCP-Protocol-Version"] = protocol
    if protocol == MODERN:
        params["_meta"] = {PREFIX + "protocolVersion": MODERN, PREFIX + "clientCapabilities": {}}
        headers |= {"Mcp-Method": "tools/call", "Mcp-Name": tool}
        if tool == "routed":
            headers |= {f"Mcp-Param-{k.title()}": header_value(v) for k, v in arguments.items()}
    message = {"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": params}
    return list(headers.items()), message


def put(message, path, value):
    """A copy with `value` at `path`, unless an earlier change took the path away."""
    if not path:
        return value
    if not isinstance(message, dict) or (path[1:] and path[0] not in message):
        return message
    changed = message | {path[0]: put(message.get(path[0]), path[1:], value)}
    return {key: each for key, each in changed.items() if each is not ABSENT}


def with_header(headers, name, value, how):
    if how == "first":
        return [(name.lower(), value), *headers]
    kept = [pair for pair in headers if how == "last" or pair[0] != name]
    return kept if how == "remove" else [*kept, (name, value)]


@st.composite
def requests(draw, protocols, faults):
    tool = draw(st.sampled_from(["echo", "routed"]))
    routed = {"region": st.text(max_size=6), "count": st.integers(-(2**53) + 1, 2**53 - 1)}
    arguments = draw(
        st.dictionaries(st.text(max_size=4), values, max_size=3)
        if tool == "echo"
        else st.fixed_dictionaries({}, optional=routed)
    )
    request_id = draw(st.integers() | st.text(max_size=8))
    headers, message = well_formed(draw(st.sampled_from(protocols)), tool, arguments, request_id)
    for _ in range(draw(faults)):
        if draw(st.booleans()):
            path = draw(st.sampled_from(list(BODY)))
            message = put(message, path, draw(st.sampled_from(BODY[path] + ANYTHING) | values))
        else:
            name = draw(st.sampled_from(list(HEADERS)))
            how = draw(st.sampled_from(["replace", "remove", "first", "last"]))
            headers = with_header(headers, name, draw(st.sampled_from([*HEADERS[name], ""])), how)
    return headers, json.dumps(message, ensure_ascii=draw(st.booleans())).encode()


def post(url, headers, body):
    """Sends the headers exactly as given. Returns the status and the JSON, if there is any."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    try:
        connection.putrequest("POST", "/mcp")
        for name, value in [*headers, ("Content-Length", len(body))]:
            connection.putheader(name, value)
        connection.endheaders(body)
        response = connection.getresponse()
        data = response.read()
    finally:
        connection.close()
    is_json = data and response.getheader("Content-Type", "").startswith("application/json")
    return response.status, json.loads(data) if is_json else None


def essence(status, message):
    if message and "error" in message:
        message["error"] = message["error"]["code"]
    if result := (message or {}).get("result"):
        meta = result.pop("_meta", {})
        result["_meta"] = {
            k: meta[k] for k in meta.keys() - {"toolbus/call", PREFIX + "serverInfo"}
        }
        if result.get("isError"):
            del result["content"]
    # As text, since Python holds 1, 1.0 and True to be equal.
    return status, json.dumps(message, sort_keys=True)


@pytest.fixture(scope="module")
async def urls(module_rig):
    rig, port = module_rig, free_port()
    script = rig.write("reference.py", SERVER)
    reference = rig.adopt(Process([sys.executable, script, port], rig.folder / "reference.log"))
    rig.worker(rig.write("mcp.json", {"mcpServers": {"sdk": rig.server(script, prefix="")}}))
    bridge = await rig.bridge().offers("echo", "routed")
    await reference.logged("Uvicorn running")
    return bridge.url, f"http://127.0.0.1:{port}/mcp"


def as_meant(headers, body):
    accept = next((value for name, value in headers if name.lower() == "accept"), "")
    headers = [(k, v.lower() if k.lower() == "content-type" else v) for k, v in headers]
    return [("Accept", accept or "*/*"), *headers], body.removeprefix(b"\xef\xbb\xbf")


def answers(urls, headers, body):
    """Ours and the SDK's."""
    return essence(*post(urls[0], headers, body)), essence(*post(urls[1], *as_meant(headers, body)))


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=[HealthCheck.too_slow],
    )


eras = pytest.mark.parametrize("protocols", [[MODERN], [*OLDER, None]], ids=["newer", "older"])


@eras
@seeded(30)
@given(data=st.data())
def test_well_formed_requests(urls, protocols, data):
    ours, theirs = answers(urls, *data.draw(requests(protocols, st.just(0))))
    assert ours == theirs
    assert ours[0] == 200 and '"isError": false' in ours[1]


@eras
@seeded(100)
@given(data=st.data())
def test_requests_with_several_faults(urls, protocols, data):
    ours, theirs = answers(urls, *data.draw(requests(protocols, st.integers(1, 3))))
    assert ours == theirs


def single_faults(protocol):
    headers, message = well_formed(protocol, "routed", {"region": "eu", "count": 7})
    body = json.dumps(message).encode()
    for path, own in BODY.items():
        for value in own + ANYTHING:
            yield f"{path} = {value!r}", headers, json.dumps(put(message, path, value)).encode()
    for name, own in HEADERS.items():
        yield f"no {name}", with_header(headers, name, "", "remove"), body
        for value in [*own, ""]:
            for how in ("replace", "first", "last"):
                yield f"{name}: {value} ({how})", with_header(headers, name, value, how), body
    for name, damage in DAMAGE.items():
        yield name, headers, damage(body)


@pytest.mark.parametrize("protocol", [MODERN, OLDER[0]])
def test_every_single_fault(urls, protocol):
    """Chance would miss most of these, and one fault often hides the next."""
    with ThreadPoolExecutor(8) as pool:
        got = dict(pool.map(lambda f: (f[0], answers(urls, *f[1:])), single_faults(protocol)))
    if differences := [f"{fault}: {a} != {b}" for fault, (a, b) in got.items() if a != b]:
        pytest.fail("\n".join(differences))


@pytest.mark.parametrize("protocol", [MODERN, *OLDER])
def test_batches_differ_only_in_the_revision_that_has_them(urls, protocol):
    headers, message = well_formed(protocol, "echo", {"a": 1})
    ours, theirs = (post(url, headers, json.dumps([message]).encode()) for url in urls)
    if protocol == "2025-03-26":
        (answer,) = ours[1]
        ours, theirs = (ours[0], answer), post(urls[1], headers, json.dumps(message).encode())
    assert essence(*ours) == essence(*theirs)


@pytest.mark.parametrize(("protocol", "status"), [(MODERN, 200), (OLDER[0], 404)])
def test_a_made_up_session_is_refused_only_in_the_era_of_sessions(urls, protocol, status):
    headers, message = well_formed(protocol, "echo", {})
    headers.append(("Mcp-Session-Id", "made-up"))
    ours, theirs = answers(urls, headers, json.dumps(message).encode())
    assert (ours[0], theirs[0]) == (status, 200)
