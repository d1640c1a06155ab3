"""Hear when a server's lists change, and when a resource that clients subscribed to does."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable
from typing import Any

from toolbus.concurrency.background import Background
from toolbus_workers.outbound.faults import RequestFailedError, UpstreamLostError
from toolbus_workers.sources.mcp.client.peer import RpcError
from toolbus_workers.sources.mcp.client.session import UpstreamSession, as_object

LEASE = 35.0
"""Bridges renew their clients' subscriptions more often than this."""
SYNC_EVERY = 5.0
_PATIENCE = 5.0
_STREAM = "io.modelcontextprotocol/subscriptionId"
_LISTS = ("tools", "prompts", "resources")


class Changes:
    def __init__(
        self, session: UpstreamSession, background: Background, on_updated: Callable[[str], None]
    ) -> None:
        self._session = session
        self._background = background
        self._on_updated = on_updated
        self._wanted: dict[str, float] = {}
        self._subscribed: set[str] = set()
        self._listening: asyncio.Task[None] | None = None
        self._stream = 0
        """The id of the request that listens."""
        self._acknowledged = asyncio.Event()
        self._lock = asyncio.Lock()
        self.lists_changed = asyncio.Event()
        """Also set when the server is lost."""
        self._next_relisting: asyncio.TimerHandle | None = None
        self._may_relist_at = 0.0
        session.peer.lost.add_done_callback(lambda _: self.lists_changed.set())
        session.router.on_notification = self._on_notification

    def _on_notification(self, method: str, params: dict[str, Any]) -> None:
        if method.endswith("/list_changed"):
            self.lists_changed.set()
        elif method == "notifications/resources/updated" and isinstance(params.get("uri"), str):
            self._on_updated(params["uri"][:8192])
        elif method == "notifications/subscriptions/acknowledged":
            # A task is listened to on a stream of its own.
            stream = as_object(params.get("_meta")).get(_STREAM, self._stream)
            if str(stream) == str(self._stream):
                self._acknowledged.set()

    def relist_soon(self, pause: float) -> None:
        """Act as if the lists had changed, but do so at most once in `pause` seconds."""

        def relist() -> None:
            self._next_relisting, self._may_relist_at = None, time.monotonic() + pause
            self.lists_changed.set()

        if not self._next_relisting:
            delay = max(self._may_relist_at - time.monotonic(), 0)
            self._next_relisting = asyncio.get_running_loop().call_later(delay, relist)

    @property
    def has_subscribers(self) -> bool:
        return max(self._wanted.values(), default=0.0) > time.monotonic()

    def renew(self, uris: Iterable[str]) -> None:
        self._wanted |= dict.fromkeys(uris, time.monotonic() + LEASE)
        if not self._wanted.keys() <= self._subscribed and not self._lock.locked():
            self._background.spawn(self.sync())

    async def subscribe(self, uri: str) -> None:
        """Returns once the server knows. Raises its error, if it has one."""
        async with self._lock:
            if not self._session.is_modern and uri not in self._subscribed:
                await self._session.request("resources/subscribe", {"uri": uri})
                self._subscribed.add(uri)
            self._wanted[uri] = time.monotonic() + LEASE
        await self.sync()

    async def sync(self) -> None:
        async with self._lock:
            now = time.monotonic()
            self._wanted = {uri: until for uri, until in self._wanted.items() if until > now}
            with contextlib.suppress(UpstreamLostError, TimeoutError):
                async with asyncio.timeout(_PATIENCE):
                    await (self._listen() if self._session.is_modern else self._subscribe_each())

    async def _subscribe_each(self) -> None:
        for uri in self._subscribed ^ self._wanted.keys():
            verb = "unsubscribe" if uri in self._subscribed else "subscribe"
            with contextlib.suppress(RpcError, RequestFailedError):
                await self._session.request(f"resources/{verb}", {"uri": uri})
            self._subscribed ^= {uri}

    async def _listen(self) -> None:
        session, before, uris = self._session, self._listening, set(self._wanted)
        if before and not before.done() and uris == self._subscribed:
            return
        wanted: dict[str, object] = {
            f"{name}ListChanged": True for name in _LISTS if session.offers(name, "listChanged")
        }
        wanted |= {"resourceSubscriptions": sorted(uris)} if uris else {}
        if not wanted and not before:
            return

        async def listen() -> None:
            with contextlib.suppress(RpcError, UpstreamLostError):
                await session.request("subscriptions/listen", {"notifications": wanted}, stream)

        self._stream = stream = session.peer.new_id()
        self._acknowledged.clear()
        self._listening, self._subscribed = self._background.spawn(listen()), uris
        try:
            await self._acknowledged.wait()
            if before and before.done():
                self.lists_changed.set()  # Nobody was listening for a while.
        finally:
            if before:
                before.cancel()
