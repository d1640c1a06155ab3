"""The ways in which servers say that they have forgotten a session, and what only sounds so."""

import json

import pytest

from tests.rig import error_kind, rpc, text
from tests.rig.services.quirky import Quirky


def error(message, code=-32000, number="@ID"):
    said = json.dumps({"code": code, "message": message})
    return '{"jsonrpc":"2.0","id":' + number + ',"error":' + said + "}"


def events(data):
    return {"status": 200, "body": f"data: {data}\n\n", "kind": "text/event-stream"}


NOT_FOUND = error("Session not found", -32001)
IN_DOUBT = {
    "ok": {"status": 200, "body": NOT_FOUND},
    "no-id": {"status": 200, "body": error("Invalid or expired session ID", number="null")},
    "wordless": {"status": 200, "body": error("Invalid Request", -32600, "null")},
    "event": events(NOT_FOUND),
    "bare-event": events('{"error":"Session not found"}'),
    "new": {"status": 200, "body": error("Server not initialized")},
    "broken": {"status": 503, "body": error("MCP session is unknown or expired", number="null")},
}
TURNED_AWAY = {
    "bad": {"status": 400, "body": error("Bad Request: No valid session ID provided")},
    "stranger": {"status": 401, "body": "Unauthorized: Session not found"},
    "missing": {"status": 404},
    "gone": {"status": 410},
    "sse": {"status": 400, "body": "No transport found for sessionId"},
}


@pytest.fixture(scope="module")
def server(module_rig):
    return Quirky(module_rig)


@pytest.fixture(scope="module")
async def bridge(module_rig, server):
    module_rig.config('[tools."*"]\nbackoff = "100ms"\nretries = 6')
    names = [*TURNED_AWAY, *IN_DOUBT, "own", "closing", "begun", "quick"]
    transports = {"sse": "sse", "begun": "events"}
    servers = {name: server.entry(name, transports.get(name, "json")) for name in names}
    await server.logged("Listening")
    module_rig.worker(module_rig.write("mcp.json", {"mcpServers": servers}))
    return await module_rig.bridge().offers(*(f"{name}_say" for name in names))


@pytest.mark.parametrize("name", TURNED_AWAY)
async def test_a_write_that_was_turned_away_runs_once_in_a_new_session(
    bridge, server, module_rig, name
):
    await server.rule(name, {"forgotten": TURNED_AWAY[name]})
    assert text(await bridge.call(f"{name}_say")) == "done"
    seen = [each["event"] for each in module_rig.journal(name=name)]
    assert seen == ["session", "session", "ran"]


@pytest.mark.parametrize("name", IN_DOUBT)
async def test_other_statuses_renew_the_session_but_prove_nothing_about_a_write(
    bridge, server, module_rig, name
):
    await server.rule(name, {"forgotten": IN_DOUBT[name]})
    assert error_kind(await bridge.call(f"{name}_say")) == "outcome_unknown"
    assert text(await bridge.call(f"{name}_say")) == "done"
    seen = [each["event"] for each in module_rig.journal(name=name)]
    assert seen == ["session", "session", "ran"]
    await server.rule(name, {"forgotten": IN_DOUBT[name]})
    assert text(await bridge.call(f"{name}_read")) == "done"


async def test_a_tools_own_error_about_a_session_is_its_answer(bridge, module_rig):
    call = {"name": "own_say", "arguments": {"frames": [NOT_FOUND], "tag": "own"}}
    assert (await rpc(bridge.url, "tools/call", call))["error"]["message"] == "Session not found"
    assert text(await bridge.call("own_say")) == "done"
    assert len(module_rig.journal(event="session", name="own")) == 1
    assert len(module_rig.journal(tag="own")) == 1


async def test_a_write_whose_session_ends_while_it_runs_is_not_sent_again(
    bridge, server, module_rig
):
    await server.rule("closing", {"forgotten": IN_DOUBT["ok"]})
    await bridge.call("closing_read")
    said = "Session terminated before the request completed"
    arguments = {"frames": [error(said)], "forgets": True, "tag": "closing"}
    answer = await rpc(bridge.url, "tools/call", {"name": "closing_say", "arguments": arguments})
    assert answer["error"]["message"] == said
    assert text(await bridge.call("closing_say")) == "done"
    assert len(module_rig.journal(tag="closing")) == 1


async def test_a_write_that_loses_its_session_at_once_is_not_sent_again(bridge, server, module_rig):
    await server.rule("quick", {"forgotten": IN_DOUBT["ok"]})
    await bridge.call("quick_read")
    arguments = {"frames": [NOT_FOUND], "forgets": True, "tag": "quick"}
    result = await bridge.call("quick_say", arguments)
    assert len(module_rig.journal(tag="quick")) == 1
    assert error_kind(result) == "outcome_unknown"


async def test_a_write_that_has_reported_progress_is_not_sent_again(bridge, server, module_rig):
    await server.rule("begun", {"forgotten": events(NOT_FOUND)})
    await bridge.call("begun_read")
    progress = '{"jsonrpc":"2.0","method":"notifications/progress","params":{"progress":1}}'
    arguments = {"frames": [progress, NOT_FOUND], "forgets": True, "tag": "begun"}
    assert error_kind(await bridge.call("begun_say", arguments)) == "outcome_unknown"
    assert text(await bridge.call("begun_say")) == "done"
    assert len(module_rig.journal(tag="begun")) == 1
