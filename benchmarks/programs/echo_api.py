"""A REST API that costs almost nothing: echo_api.py PORT.

`GET /echoes/TEXT` gives `{"text":"TEXT"}`, as echo_api.json describes.
"""

import asyncio
import sys
from email.utils import formatdate
from typing import Any

import httptools
import uvloop

# Real services send these too, and a client has to parse them.
_HEADERS = f"Date: {formatdate(usegmt=True)}\r\nServer: echo\r\nContent-Type: application/json\r\n"
_RESPONSE = b"HTTP/1.1 %b\r\n" + _HEADERS.encode() + b"Content-Length: %d\r\n\r\n%b"


class Connection(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        self._transport, self._target = transport, b""
        self._parser = httptools.HttpRequestParser(self)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_message_complete(self) -> None:
        folder, _, text = self._target.rpartition(b"/")
        status, body, self._target = b"404 Not Found", b"{}", b""
        if (self._parser.get_method(), folder) == (b"GET", b"/echoes") and text.isalnum():
            status, body = b"200 OK", b'{"text":"%b"}' % text
        self._transport.write(_RESPONSE % (status, len(body), body))


async def serve(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
