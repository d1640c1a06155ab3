"""What clients from before 2026-07-28 keep in a session, shared by all bridges.

Only a session that sets a log level or subscribes has a record, so a client that vanishes leaves
nothing in any bridge.
"""

import contextlib
import time
from collections.abc import Callable

from mcp import MCPError
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS

from toolbus.broker.connection import persist
from toolbus.broker.signals import BRIDGES, SessionChanged
from toolbus.bus import Bus
from toolbus.model import codec
from toolbus.model.codec import Codec, Record
from toolbus.model.errors import BrokerError
from toolbus_bridge.model.client import Client

MAX_SUBSCRIBED = 128 * 1024
"""Characters in all the URIs that one client subscribes to."""


class Session(Record):
    log_level: str | None = None
    uris: list[str] = []


_sessions: Codec[Session] = Codec(Session)


def check_subscriptions(uris: list[str]) -> None:
    if sum(len(uri.encode()) + 3 for uri in uris) > MAX_SUBSCRIBED:
        raise MCPError(INVALID_PARAMS, "This client has too many subscriptions.")


class Sessions:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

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
