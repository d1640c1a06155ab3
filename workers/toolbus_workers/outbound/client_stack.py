"""Lends each request under way an HTTP client of its own.

A client looks through all its connections and requests, both when a request starts and when it
ends. With 64 at once that is a fifth of a request's cost, and it grows with their number. The
clients here are ordinary ones, so a proxy in the environment counts, but each has one connection.
"""

import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Callable

import httpx2

from toolbus_workers.outbound import http


class ClientStack:
    def __init__(self, new_client: Callable[[], httpx2.AsyncClient]) -> None:
        self._new_client = new_client
        self._open: set[httpx2.AsyncClient] = set()
        self._idle: deque[tuple[float, httpx2.AsyncClient]] = deque()
        """Each with the time at which it came back, the latest last."""
        self._is_closed = False

    @contextlib.asynccontextmanager
    async def send(self, request: httpx2.Request) -> AsyncIterator[httpx2.Response]:
        """Gives the response, with its body unread."""
        await self._close_unused()
        if self._is_closed:
            raise RuntimeError("Cannot send a request, as the clients have been closed.")
        # The one that came back last is the likeliest to be connected still.
        client = self._idle.pop()[1] if self._idle else self._new_client()
        self._open.add(client)
        try:
            async with contextlib.aclosing(await client.send(request, stream=True)) as response:
                yield response
        finally:
            self._idle.append((time.monotonic(), client))

    async def aclose(self) -> None:
        """Also those that are lent, whose requests then fail."""
        self._is_closed = True
        while self._open:
            await self._open.pop().aclose()

    async def _close_unused(self) -> None:
        """A client closes an expired connection only when it is used, which it may never be."""
        while self._idle and time.monotonic() - self._idle[0][0] > http.KEEP_ALIVE:
            _, client = self._idle.popleft()
            self._open.discard(client)
            await client.aclose()
