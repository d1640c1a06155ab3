"""Long lines and redirects, without a server."""

import httpx2
import pytest

from toolbus_workers.config.entry import RemoteServer
from toolbus_workers.outbound.faults import UpstreamLostError
from toolbus_workers.sources.mcp.client import framing
from toolbus_workers.sources.mcp.client.remote.http import HttpClient


@pytest.mark.parametrize("size", [1, 7, 300])
async def test_a_long_line_keeps_its_ends_and_stays_too_long(monkeypatch, size):
    monkeypatch.setattr(framing, "MAX_FRAME", 1000)
    long = b'{"result":"%s","jsonrpc":"2.0","id":12}' % (b"x" * 50_000)
    stream = b"\n".join([b"before", long, b"y" * 1000, long, b"after"])

    async def chunks():
        for start in range(0, len(stream), size):
            yield stream[start : start + size]

    cut = b"".join([each async for each in framing.with_long_lines_cut(chunks())])
    before, first, between, second, after = cut.split(b"\n")
    assert (before, between, after) == (b"before", b"y" * 1000, b"after")
    for each in (first, second):
        assert 1000 < len(each) < 2500 and framing.id_of_reply(each) == 12


@pytest.mark.parametrize(
    "line",
    [
        b'sent {"jsonrpc":"2.0","id":3,"result":{',
        b'{"id":3,"result":"of a query",',
        b'{"jsonrpc":"2.0","id":3,"method":"elicitation/create","params":{',
        b'{"jsonrpc":"2.0","result":{"id":3,"name":"cut',
    ],
)
def test_only_a_reply_is_put_down_to_a_request(line):
    assert framing.id_of_reply(line) is None


async def post(url, status, location):
    """The requests that are made when the first is redirected."""
    seen = []

    def answer(request):
        seen.append((request.method, str(request.url), request.content))
        return httpx2.Response(200 if seen[1:] else status, headers={"location": location})

    mock = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    async with HttpClient(RemoteServer(url, "http", {}, None), mock).request("POST", {}, {"id": 1}):
        return seen


@pytest.mark.parametrize(
    ("url", "status", "location", "reached"),
    [
        ("https://a.test/mcp", 307, "/mcp/", "https://a.test/mcp/"),
        ("https://a.test/mcp?k=1", 307, "http://a.test/mcp/", "https://a.test/mcp/?k=1"),
        ("https://a.test/mcp/", 308, "http://inner.test:8080/mcp", "https://a.test/mcp"),
        ("https://a.test/mcp", 301, "/mcp/", "https://a.test/mcp/"),
        ("http://a.test/mcp", 308, "https://a.test/mcp", "https://a.test/mcp"),
    ],
)
async def test_a_redirect_for_a_slash_or_https_stays_on_the_host(url, status, location, reached):
    assert await post(url, status, location) == [
        ("POST", each, b'{"id":1}') for each in (url, reached)
    ]


@pytest.mark.parametrize(
    ("status", "location"),
    [(307, "https://b.test/mcp"), (307, "http://a.test/mcp"), (302, "/login"), (303, "/mcp/")],
)
async def test_no_other_redirect_is_followed(status, location):
    with pytest.raises(UpstreamLostError, match="correct its url") as raised:
        await post("https://a.test/mcp", status, location)
    assert raised.value.was_sent == (status == 303)
