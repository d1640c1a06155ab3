"""The relay of `toolbus connect`, against a bridge that misbehaves on cue."""

import asyncio
import json

import httpx2
import pytest

from tests.rig import wait_for
from toolbus_cli.relay import Relay

VERSION = "io.modelcontextprotocol/protocolVersion"
CANCELLED = "notifications/cancelled"
EVENTS = {"content-type": "text/event-stream"}
sleep = asyncio.sleep


class Ends:
    """The host and the bridge on either side of a relay."""

    url = "http://bridge.test"

    def __init__(self):
        self.requests, self.answers, self.waiting = [], [], []
        self.statuses = {}
        """The next statuses for a notification's method, for "GET" or for "answer"."""
        self.may_close = asyncio.Event()
        self.relay = Relay(self)
        self.relay._write = lambda data: self.answers.append(json.loads(data))

    def async_client(self, **options):
        return httpx2.AsyncClient(transport=httpx2.MockTransport(self._serve), **options)

    def refusal(self, status, _):
        return f"Refused with {status}."

    def send(self, **message):
        self.relay._take({"jsonrpc": "2.0", **message})

    async def ask(self, number, method, **params):
        self.send(id=number, method=method, params=params)
        return (await wait_for(lambda: [a for a in self.answers if a.get("id") == number]))[0]

    def got(self, kind):
        return [request for each, request in self.requests if each == kind]

    async def _serve(self, request):
        message = json.loads(request.content or '{"method": "GET"}')
        self.requests.append((kind := message.get("method", "answer"), request))
        if kind == "answer" or "id" not in message:
            if statuses := self.statuses.get(kind):
                return httpx2.Response(statuses.pop(0), headers=EVENTS)
            if kind != "GET":
                return httpx2.Response(202)
        if kind in ("slow", "GET"):
            self.waiting.append(hang_up := asyncio.Future())
            await hang_up
        answer = {"jsonrpc": "2.0", "id": message["id"], "result": {"protocolVersion": "older"}}
        if kind == "lingering":
            return httpx2.Response(200, headers=EVENTS, content=self._linger(answer))
        return httpx2.Response(200, json=answer, headers={"mcp-session-id": "S"})

    async def _linger(self, answer):
        yield f"data: {json.dumps(answer)}\n\n".encode()
        await self.may_close.wait()


@pytest.fixture
async def ends(monkeypatch):
    monkeypatch.setattr("toolbus_cli.relay.Lines", list)
    ends = Ends()
    await ends.ask(0, "initialize")
    yield ends
    await ends.relay._notices.cancel()
    await ends.relay._client.close()


@pytest.fixture
def pauses(monkeypatch):
    """The sleeps of a quarter of a second or more, which take no time."""
    asked = []

    async def note(seconds):
        if seconds >= 0.25:
            asked.append(seconds)
        await sleep(0 if seconds >= 0.25 else seconds)

    monkeypatch.setattr(asyncio, "sleep", note)
    return asked


@pytest.mark.parametrize(("refusals", "tries"), [(9, 5), (2, 3), (0, 1)])
async def test_a_refused_cancellation_is_explained_and_repeated(
    ends, pauses, capsys, refusals, tries
):
    ends.statuses[CANCELLED] = [401] * refusals
    ends.send(id=1, method="slow")
    await wait_for(lambda: ends.got("slow"))
    ends.send(method=CANCELLED, params={"requestId": 1})
    await ends.relay._notices.finish()
    assert len(ends.got(CANCELLED)) == tries
    assert capsys.readouterr().err.count("Refused with 401.") == min(refusals, tries)


async def test_a_refused_answer_is_explained(ends, capsys):
    ends.statuses["answer"] = [401]
    ends.send(id="question", result={})
    await ends.relay._client.tasks.finish()
    assert capsys.readouterr().err == "Refused with 401.\n"


async def test_a_request_that_reuses_an_id_can_be_cancelled(ends, caplog):
    await ends.ask(1, "lingering")
    ends.send(id=1, method="slow")
    ends.may_close.set()
    await ends.ask(2, "ping")
    ends.send(method=CANCELLED, params={"requestId": 1})
    await ends.relay._notices.finish()
    assert len(ends.got(CANCELLED)) == 1
    assert "KeyError" not in caplog.text


async def test_a_refused_stream_is_asked_for_ever_less_often_until_it_works(ends, pauses):
    ends.statuses["GET"] = [401] * 6 + [200, 401]
    ends.send(method="notifications/initialized")
    await wait_for(lambda: len(ends.got("GET")) == 9)
    assert pauses == [1, 2, 4, 8, 15, 15, 1, 2]


@pytest.mark.parametrize(
    "params",
    [
        {"name": ["x"], "_meta": {VERSION: "2026-07-28"}},
        {"name": "x", "_meta": {VERSION: 5}},
        {"name": "x", "_meta": {VERSION: "é\n"}},
        {"name": "mirrored", "arguments": ["a"], "_meta": {VERSION: "2026-07-28"}},
    ],
)
async def test_the_bridge_is_left_to_judge_odd_values(ends, params):
    mirrored = {"a": {"type": "string", "x-mcp-header": "A"}}
    ends.relay.input_schemas["mirrored"] = {"type": "object", "properties": mirrored}
    assert "result" in await ends.ask(1, "tools/call", **params)
    assert json.loads(ends.got("tools/call")[0].content)["params"] == params


async def test_a_second_handshake_starts_afresh(ends):
    ends.send(method="notifications/initialized")
    await wait_for(lambda: ends.got("GET"))
    await ends.ask(1, "initialize")
    assert not {"mcp-session-id", "mcp-protocol-version"} & set(ends.got("initialize")[1].headers)
    ends.send(method="notifications/initialized")
    await wait_for(lambda: len(ends.got("GET")) == 2)
    assert [stream.cancelled() for stream in ends.waiting] == [True, False]
