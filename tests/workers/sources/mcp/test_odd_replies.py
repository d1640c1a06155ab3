"""A reply is read as it was meant, and one that cannot be read costs only its own call."""

import pytest

from tests.rig import error_kind, info, rpc, text
from tests.rig.services.quirky import Quirky

TRANSPORTS = ["stdio", "json", "events", "sse"]


def reply(words='"meant"', number="@ID", more=""):
    result = '{"content":[{"type":"text","text":' + words + "}]}"
    return '{"jsonrpc":"2.0","id":' + number + ',"result":' + result + more + "}"


NOTICE = '{"jsonrpc":"2.0","method":"notifications/message","params":{"data":NaN}}'
ODD = {
    "array": [f"[{reply()}]"],
    "batch": [f" [{NOTICE}, {reply()}]"],
    "byte order mark": [f"\ufeff{reply()}"],
    "byte order mark and array": [f"\ufeff[{reply()}]"],
    "id as text": [reply(number='"@ID"')],
    "id as float": [reply(number="@ID.0")],
    "null error": [reply(more=',"error":null,"method":null')],
    "empty fields": [reply(more=',"error":{"code":0,"message":""},"method":""')],
    "NaN": [reply('"meant","n":NaN')],
    "raw tab": [reply('"meant","n":"a\tb"')],
    "half a character": [reply('"meant","n":"\\ud83d"')],
    "line separator": [reply('"meant","n":"\u2028\x85"')],
    "log lines": ["Working...", "[1, 2]", "", reply()],
    "JSON log with an id": ['{"level":"info","id":@ID,"msg":"query"}', reply()],
}
UNREADABLE = {
    "cut short": (reply()[:-9], "its answer is not valid JSON"),
    "huge": (reply('"@HUGE"'), "its answer is over the limit of 32 MiB"),
    "huge, id last": ('{"result":{"a":"@HUGE"},"jsonrpc":"2.0","id":@ID}', "over the limit"),
}


@pytest.fixture(scope="module")
def server(module_rig):
    return Quirky(module_rig)


@pytest.fixture(scope="module")
async def bridge(module_rig, server):
    await server.rule("accepting", {"accepts": True})
    servers = {each: server.entry(each, each) for each in TRANSPORTS[1:]}
    servers |= {name: server.entry(name) for name in ("accepting", "ruled")}
    servers["stdio"] = module_rig.server("quirky_server.py", stateful=False)
    module_rig.worker(module_rig.write("mcp.json", {"mcpServers": servers}))
    return await module_rig.bridge().offers(*(f"{name}_say" for name in servers))


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("quirk", ODD)
async def test_it_is_read_as_meant(bridge, transport, quirk):
    assert text(await bridge.call(f"{transport}_say", {"frames": ODD[quirk]})) == "meant"


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("flaw", UNREADABLE)
async def test_an_unreadable_reply_costs_only_its_call(bridge, module_rig, transport, flaw):
    frame, cause = UNREADABLE[flaw]
    tag = f"{transport} {flaw}"
    other = bridge.begin(f"{transport}_say", {"awaits": tag, "tag": tag})
    await module_rig.noted(tag=tag)
    result = await bridge.call(f"{transport}_read", {"frames": [frame]})
    assert (error_kind(result), info(result)["attempts"]) == ("failed", 1) and cause in text(result)
    await bridge.call(f"{transport}_say", {"opens": tag})
    assert text(await other) == "done"
    assert len(module_rig.journal(event="session", name=transport)) == 1


@pytest.mark.parametrize("transport", ["json", "events"])
@pytest.mark.parametrize("number", ["null", '"server-error"'])
async def test_an_error_without_our_id_answers_the_request_it_came_with(bridge, transport, number):
    frame = '{"jsonrpc":"2.0","id":' + number + ',"error":{"code":7,"message":"No city."}}'
    call = {"name": f"{transport}_say", "arguments": {"frames": [frame]}}
    assert (await rpc(bridge.url, "tools/call", call))["error"] == {
        "code": 7,
        "message": "No city.",
    }


async def test_a_request_that_is_only_accepted_is_answered_on_the_event_stream(bridge):
    assert text(await bridge.call("accepting_say")) == "done"


EVENT = "data:" + reply('"\u00e9"') + "\n\n"
BODIES = {
    "no type": {"kind": None, "body": reply('"\u00e9"')},
    "plain text": {"kind": "text/plain", "body": reply('"\u00e9"')},
    "gzip": {"body": reply('"\u00e9"'), "gzip": True, "headers": {"content-encoding": "gzip"}},
    "marked stream": {"body": f"\ufeff{EVENT}", "kind": "text/event-stream"},
    "wrong charset": {"body": EVENT, "kind": "Text/Event-Stream;charset=ISO-8859-1"},
    "data on many lines": {"body": EVENT.replace(",", ",\rdata:"), "kind": "text/event-stream"},
}


@pytest.mark.parametrize("quirk", BODIES)
async def test_a_body_is_read_as_meant(bridge, server, quirk):
    await server.rule("ruled", {"tools/call": {"status": 200, **BODIES[quirk]}})
    assert text(await bridge.call("ruled_say")) == "\u00e9"


@pytest.mark.parametrize("status", [200, 202, 204])
async def test_a_write_that_is_never_answered_is_not_sent_again(bridge, server, status):
    await server.rule("ruled", {"tools/call": {"status": status}})
    result = await bridge.call("ruled_say")
    assert (error_kind(result), info(result)["attempts"]) == ("outcome_unknown", 1)
