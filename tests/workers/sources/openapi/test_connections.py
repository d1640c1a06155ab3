"""Which connection a request takes, and when connections are closed."""

import asyncio

import pytest

from tests.rig import wait_for
from tests.rig.services.rest import Rest
from tests.rig.setups.apis import getting
from toolbus.model.errors import TransientError
from toolbus_workers.outbound import http


class KeepingAlive:
    """An API that never closes a connection. It answers once `at_once` requests have come."""

    def __init__(self):
        self.url, self.at_once, self.made, self.open, self.waiting = "", 1, 0, 0, []

    async def serve(self, reader, writer):
        self.made, self.open = self.made + 1, self.open + 1
        try:
            while await reader.readuntil(b"\r\n\r\n"):
                self.waiting.append(writer)
                if len(self.waiting) >= self.at_once:
                    while self.waiting:
                        self.waiting.pop().write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
        except (asyncio.IncompleteReadError, ConnectionError):
            self.open -= 1
        finally:
            writer.close()

    async def called_at_once(self, api, count):
        self.at_once = count
        answers = await asyncio.gather(*(api.call() for _ in range(count)))
        assert [each["structuredContent"] for each in answers] == [{}] * count


@pytest.fixture
async def server():
    keeping = KeepingAlive()
    async with await asyncio.start_server(keeping.serve, "127.0.0.1", 0) as listener:
        keeping.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        yield keeping


async def test_later_requests_take_the_connections_of_earlier_ones(serve, server, monkeypatch):
    monkeypatch.setattr(http, "KEEP_ALIVE", 600)
    api = await serve(getting(), url=server.url)
    for count in (20, 1, 20, 5):
        await server.called_at_once(api, count)
    assert server.made == 20


async def test_a_steady_trickle_does_not_keep_the_connections_of_a_burst(serve, server):
    api = await serve(getting(), url=server.url)
    await server.called_at_once(api, 20)
    for _ in range(12):
        await asyncio.sleep(http.KEEP_ALIVE / 10)
        await server.called_at_once(api, 1)
    await wait_for(lambda: server.open == 1)


async def test_a_cancelled_request_leaves_its_connection_to_nobody(serve, server):
    api, server.at_once = await serve(getting(), url=server.url), 2
    call = asyncio.create_task(api.call())
    await wait_for(lambda: server.waiting)
    call.cancel()
    await wait_for(lambda: not server.open)
    server.waiting.clear()
    await server.called_at_once(api, 1)
    assert server.made == 2


async def test_a_source_that_ends_closes_idle_and_busy_connections(serve, server):
    api = await serve(getting(), url=server.url)
    await server.called_at_once(api, 3)
    call = asyncio.create_task(api.call())
    await wait_for(lambda: server.waiting)
    await api.__aexit__()
    with pytest.raises(TransientError) as raised:
        await call
    assert not raised.value.changed_nothing
    await wait_for(lambda: not server.open)
    with pytest.raises(RuntimeError, match="closed"):
        await api.call()


@pytest.mark.parametrize("is_exempt", [False, True])
async def test_every_request_heeds_the_proxy_of_the_environment(
    serve, rest, monkeypatch, is_exempt
):
    with Rest() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1" if is_exempt else "")
        api = await serve(getting())
        await asyncio.gather(*(api.call() for _ in range(3)))
    direct, proxied = ([each.target for each in server.seen] for server in (rest, proxy))
    assert (direct, proxied) == ((["/it"] * 3, []) if is_exempt else ([], [f"{rest.url}/it"] * 3))


async def test_an_entrys_header_takes_the_place_of_a_usual_one(serve, rest):
    await (await serve(getting())).call()
    assert rest.last.headers["user-agent"].startswith("toolbus/")
    assert "gzip" in rest.last.headers["accept-encoding"]
    given = {"User-Agent": "ours", "Accept-Encoding": "identity", "Accept": "text/csv"}
    await (await serve(getting(), headers=given)).call()
    assert {name: ", ".join(rest.last.headers.get_all(name)) for name in given} == given
