import asyncio
import contextlib
import itertools
import math
import time
from collections import Counter

from tests.rig.processes import free_port


@contextlib.asynccontextmanager
async def round_robin(bridges):
    """The URL of a proxy that sends each request to the next bridge, with no sticky routing."""
    ports, port = itertools.cycle(bridge.port for bridge in bridges), free_port()

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)

    async def forward(reader, writer):
        with contextlib.suppress(asyncio.IncompleteReadError, asyncio.CancelledError):
            head = await reader.readuntil(b"\r\n")
            from_bridge, to_bridge = await asyncio.open_connection("127.0.0.1", next(ports))
            to_bridge.write(head + b"Connection: close\r\n")
            await asyncio.gather(pipe(reader, to_bridge), pipe(from_bridge, writer))

    server = await asyncio.start_server(forward, "127.0.0.1", port)
    try:
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        server.close()


class Wire:
    """Carries TCP connections to the port `to`, from when it is first mended."""

    def __init__(self, to):
        self.port, self._to = free_port(), to
        self.url = f"nats://127.0.0.1:{self.port}"
        self.rate = math.inf
        """Bytes a second in each direction, for all connections together."""
        self.delay = 0.0
        """The seconds that bytes take from one end to the other."""
        self.carried = Counter()
        """Bytes, by whether they went "up" to the port or came "down" from it."""
        self._writers, self._flows, self._server = set(), asyncio.Event(), None
        self._busy_until = Counter()

    async def __aenter__(self):
        await self.mend()
        return self

    async def __aexit__(self, *_):
        self.cut()

    async def mend(self):
        self._flows.set()
        if not (self._server and self._server.is_serving()):
            self._server = await asyncio.start_server(self._carry, "127.0.0.1", self.port)

    def stall(self):
        """A black hole: neither end is told."""
        self._flows.clear()

    def cut(self):
        self._server.close()
        self._flows.set()
        while self._writers:
            self._writers.pop().transport.abort()

    async def _carry(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            from_far, to_far = await asyncio.open_connection("127.0.0.1", self._to)
            self._writers |= {writer, to_far}
            await asyncio.gather(
                self._pipe(reader, to_far, "up"), self._pipe(from_far, writer, "down")
            )

    async def _pipe(self, reader, writer, way):
        loop, arrives = asyncio.get_running_loop(), 0.0
        with contextlib.closing(writer):
            while (data := await reader.read(16384)) and await self._flows.wait():
                # A sleep that ran over is made up for, so that the rate holds on a busy machine.
                now = time.monotonic()
                self._busy_until[way] = max(self._busy_until[way], now - 0.02)
                self._busy_until[way] += len(data) / self.rate
                await asyncio.sleep(self._busy_until[way] - now)
                self.carried[way] += len(data)
                if self.delay:
                    arrives = max(arrives + 0.002, time.monotonic() + self.delay)
                    loop.call_later(arrives - time.monotonic(), _pass_on, writer, data)
                else:
                    _pass_on(writer, data)


def _pass_on(writer, data):
    if not writer.is_closing():
        writer.write(data)
