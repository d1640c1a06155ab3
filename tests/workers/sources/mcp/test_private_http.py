"""The connection between a worker and a server in its own process."""

import asyncio
import socket
import tempfile

from toolbus_workers.sources.mcp.hosting import private_http


async def test_a_request_that_is_cancelled_as_its_answer_arrives_logs_no_error(caplog):
    loop = asyncio.get_running_loop()
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{folder}/mcp")
        listener.listen()
        listener.setblocking(False)
        async with private_http.client(path) as client:
            request = asyncio.create_task(client.get(private_http.URL))
            with (await loop.sock_accept(listener))[0] as connection:
                await loop.sock_recv(connection, 1000)
                for _ in range(100):  # Until the client waits for the answer.
                    await asyncio.sleep(0)
                connection.send(b"HTTP/1.1 200 OK\r\n")
                loop.call_soon(request.cancel)
                await asyncio.wait([request])
    assert request.cancelled() and "InvalidStateError" not in caplog.text
