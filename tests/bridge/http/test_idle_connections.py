"""The rounds are made by hand here, since an idle connection lasts for over a minute."""

import asyncio

import uvicorn
from starlette.responses import Response
from uvicorn.server import ServerState

from toolbus_bridge.http.server import _Protocol
from toolbus_bridge.http.slow_peers import MAX_IDLE, USUAL


async def test_a_connection_is_closed_once_it_has_been_idle_for_too_long():
    config, state = uvicorn.Config(Response(b"done"), log_config=None), ServerState()
    loop = asyncio.get_running_loop()
    async with await loop.create_server(lambda: _Protocol(config, state, 9), "127.0.0.1") as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        for _ in range(2):
            writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            await reader.readuntil(b"done")
            (connection,) = state.connections
            for _ in range(MAX_IDLE):
                connection.hold_to(USUAL)
            assert not connection.transport.is_closing()
        connection.hold_to(USUAL)
        assert await asyncio.wait_for(reader.read(), 10) == b""
        writer.close()
