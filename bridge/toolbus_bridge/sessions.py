"""What clients from before 2026-07-28 keep in a session, shared by all bridges.

Only a session that sets a log level or subscribes has a record, so a client that vanishes leaves
nothing in any bridge.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from mcp import MCPError
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS

from toolbus import codec
from toolbus.bus import Bus
from toolbus.codec import Codec, Record
from toolbus.connection import persist
from toolbus.envelopes import CALL_ID
from toolbus.errors import BrokerError
from toolbus.signals import BRIDGES, CancelRequest, SessionChanged
from toolbus_bridge.client import Client

MAX_SUBSCRIBED = 128 * 1024
"""Characters in all the URIs that one client subscribes to."""


class Session(Record):
    log_level: str | None = None
    uris: list[str] = []


_sessions: Codec[Session] = Codec(Session)
_NEVER = contextlib.nullcontext()


def check_subscriptions(uris: list[str]) -> None:
    if sum(len(uri.encode()) + 3 for uri in uris) > MAX_SUBSCRIBED:
        raise MCPError(INVALID_PARAMS, "This client has too many subscriptions.")


class Sessions:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._requests: dict[str, Callable[[], object]] = {}
        bus.signals.on(CancelRequest, self._on_cancel)

    async def read(self, key: str) -> tuple[Session, int]:
        stored = await self._bus.clients.get_latest(f"session.{key}")
        return (_sessions.decode(stored.data), stored.sequence) if stored else (Session(), 0)

    async def log_level(self, client: Client) -> str | None:
        with contextlib.suppress(BrokerError):
            if key := client.session_key:
                return (await self.read(key))[0].log_level
        return None

    async def change(self, client: Client, edit: Callable[[Session], object]) -> None:
        async def write(key: str) -> None:
            while True:
                session, revision = await self.read(key)
                edit(session)
                check_subscriptions(session.uris)
                if await self._bus.clients.swap(f"session.{key}", codec.encode(session), revision):
                    signal = SessionChanged(key, tuple(session.uris))
                    return await self._bus.signals.send(BRIDGES, signal)

        if key := client.session_key:
            try:
                await persist(lambda: write(key), time.time() + 10)
            except BrokerError:
                raise MCPError(INTERNAL_ERROR, "The broker is away; ask again shortly.") from None

    def cancellable(
        self, client: Client, request_id: object, cancel: Callable[[], object]
    ) -> AbstractContextManager[None]:
        if client.session is None:
            return _NEVER
        return self._cancellable(client.request_name(request_id), cancel)

    @contextlib.contextmanager
    def _cancellable(self, name: str, cancel: Callable[[], object]) -> Iterator[None]:
        self._requests[name] = cancel
        try:
            yield
        finally:
            self._requests.pop(name, None)

    async def cancel(self, client: Client, request_id: object) -> None:
        """Stop a request on whichever bridge, or take back its answer if it has just had one."""
        if not (client.has_session or CALL_ID.fullmatch(str(request_id))):
            return
        signal = CancelRequest(client.request_name(request_id))
        is_here = signal.request in self._requests or client.is_on_stdio
        self._bus.signals.hear(signal)
        if not is_here:
            await self._bus.signals.send(BRIDGES, signal)

    def _on_cancel(self, signal: CancelRequest) -> None:
        if cancel := self._requests.pop(signal.request, None):
            cancel()
