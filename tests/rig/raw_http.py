"""HTTP clients that send and read only as much as a test tells them to."""

import asyncio
import contextlib
import json

import psutil


def post(tool, arguments, *headers):
    """The head and the body of an older client's call."""
    params = {"name": tool, "arguments": arguments}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    return head(f"Content-Length: {len(body)}", *headers), body.encode()


def head(*headers):
    lines = ("POST /mcp HTTP/1.1", "Host: localhost", "Content-Type: application/json", *headers)
    return "".join(f"{line}\r\n" for line in (*lines, "")).encode()


class Peer:
    def __init__(self, bridge, reader, writer):
        self.bridge, self.reader, self.writer = bridge, reader, writer
        self.port = writer.get_extra_info("sockname")[1]

    async def trickle(self, data, size, pause):
        for start in range(0, len(data), size):
            if self.writer.is_closing():
                return
            self.writer.write(data[start : start + size])
            await asyncio.sleep(pause)

    async def response(self):
        """The head and the body of one that has a length."""
        head = await self.reader.readuntil(b"\r\n\r\n")
        length = int(head.partition(b"content-length: ")[2].partition(b"\r")[0])
        return head, await self.reader.readexactly(length)


async def still_open(peers):
    """Those whose bridge still has its end, which a client that never reads cannot tell."""
    held = set()
    for pid in {each.bridge.pid for each in peers}:
        # On a busy machine this takes seconds, in which other peers must go on.
        found = await asyncio.to_thread(psutil.Process(pid).net_connections, "tcp4")
        held |= {(pid, each.raddr.port) for each in found if each.raddr}
    return [each for each in peers if (each.bridge.pid, each.port) in held]


@contextlib.contextmanager
def peers():
    """Gives a function that connects to a bridge, and sends these parts."""
    opened = []

    async def connect(bridge, *parts, **options):
        reader, writer = await asyncio.open_connection("127.0.0.1", bridge.port, **options)
        opened.append(writer)
        writer.write(b"".join(parts))
        return Peer(bridge, reader, writer)

    try:
        yield connect
    finally:
        for writer in opened:
            writer.transport.abort()
