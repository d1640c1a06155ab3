"""A bridge whose event loop is busy still takes new connections as fast as they come."""

import asyncio
import contextlib
import socket

import uvicorn
import uvloop

from toolbus_bridge.http.server import _Server, listen


async def rounds_to_accept(count):
    server = _Server(uvicorn.Config(lambda *_: None, lifespan="off", log_config=None))
    with listen("127.0.0.1", 0) as listener, contextlib.ExitStack() as clients:
        serving = asyncio.create_task(server.serve([listener]))
        while not server.started:
            await asyncio.sleep(0.01)
        for _ in range(count):
            clients.enter_context(socket.create_connection(listener.getsockname()))
        rounds = 0
        while len(server.server_state.connections) < count:
            rounds += 1
            await asyncio.sleep(0)
        server.should_exit = True
        await serving
    return rounds


def test_waiting_connections_do_not_each_take_a_round_of_the_loop():
    assert uvloop.run(rounds_to_accept(200)) < 20
