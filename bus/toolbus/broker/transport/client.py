"""nats-py's client, mended where it loses messages or misjudges its server."""

import asyncio
import contextlib
import copy
from typing import Any

import nats.errors
from nats.aio.client import DEFAULT_FLUSH_TIMEOUT, Srv

from toolbus.broker.transport.direct import DirectClient
from toolbus.broker.transport.pacing import BULK


class SubscriptionRefusedError(nats.errors.Error):
    """The connection is at max_subscriptions. The server does not say which one it refused."""


class MendedClient(DirectClient):
    _refused_trials: int | None = None
    """Counts while `room_for` runs."""
    confirmed_bytes = 0
    """Of large messages that the server has answered."""
    _carried = (0, 0)
    """The bytes that had got through at the last two pings."""
    _goal: Srv | None = None
    _shunned: Srv | None = None
    _is_pool_sorted = True

    @property
    def cluster(self) -> str:
        return str(self._server_info.get("cluster", ""))

    @property
    def node(self) -> str:
        return self._current_server.uri.netloc.rpartition("@")[2] if self._current_server else ""

    @property
    def other_servers(self) -> list[Srv]:
        """Those that the URL names, and those that any server has told us of."""
        return [each for each in self._server_pool if each is not self._current_server]

    @property
    def is_carrying_bulk(self) -> bool:
        return self._bytes_through - self._carried[0] > 2 * BULK

    @property
    def _bytes_through(self) -> int:
        return int(self.stats["in_bytes"] + len(self._ps.buf) + self.confirmed_bytes)

    def start_where(self, other: "MendedClient") -> None:
        """Try its server first, since it may have left those that the URL names."""
        self._goal, self._is_pool_sorted = copy.copy(other._current_server), False

    def _setup_server_pool(self, connect_url: Any) -> None:
        super()._setup_server_pool(connect_url)
        if self._goal:
            self._server_pool.append(self._goal)

    async def move_to(self, server: Srv) -> None:
        """Reconnect there. From now on, the server that we leave is the last to be tried."""
        self._goal, self._shunned = server, self._current_server
        await self.force_reconnect()

    async def _attempt_reconnect(self) -> None:
        """nats-py would wait until its socket has sent everything, which a black hole prevents."""
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()
        self._is_pool_sorted = False
        await super()._attempt_reconnect()

    async def _select_next_server(self) -> None:
        if not self._is_pool_sorted:
            self._server_pool.sort(key=lambda each: (each is self._shunned) - (each is self._goal))
            self._is_pool_sorted, self._goal = True, None
        await super()._select_next_server()

    async def _ping_interval(self) -> None:
        """A pong waits behind all that was sent before it, so bulk that gets through counts too."""
        with contextlib.suppress(RuntimeError):  # uvloop's word for a socket that has just closed.
            while True:
                await asyncio.sleep(self.options["ping_interval"])
                if not self.is_connected:
                    continue
                self._carried = (self._carried[1], self._bytes_through)
                unanswered = 0 if self.is_carrying_bulk else self._pings_outstanding
                self._pings_outstanding = unanswered + 1
                if unanswered >= self.options["max_outstanding_pings"]:
                    return await self._process_op_err(nats.errors.StaleConnectionError())
                await self._send_ping()

    async def flush(self, timeout: int = DEFAULT_FLUSH_TIMEOUT) -> None:
        """nats-py's PING overtakes what it has buffered, so only a second one confirms that.

        With one, a drain ends before the server has read its UNSUB, and drops what comes meanwhile.
        """
        await super().flush(timeout)
        await super().flush(timeout)

    async def room_for(self, wanted: int, subject: str) -> int:
        """How many of `wanted` further subscriptions the server would take. Ask one at a time.

        It tells no client its limit. The trials and their ends go out in one piece, so they never
        take the place of a real subscription.
        """
        numbers = range(self._sid + 1, self._sid + 1 + wanted)
        self._sid += wanted
        trials = [f"SUB {subject} {n}\r\n" for n in numbers] + [f"UNSUB {n}\r\n" for n in numbers]
        self._refused_trials = 0
        try:
            await self._send_command("".join(trials).encode())
            await self.flush()
            return wanted - self._refused_trials
        finally:
            self._refused_trials = None

    async def _process_err(self, err_msg: str) -> None:
        """nats-py would close the connection for a refused subscription. The server does not."""
        if "maximum subscriptions" not in err_msg:
            await super()._process_err(err_msg)
        elif self._refused_trials is None:
            await self._error_cb(SubscriptionRefusedError())
        else:
            self._refused_trials += 1

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        """An account's max_payload comes in a second greeting, after the login."""
        if info.get("max_payload", 0) > 0:
            self._max_payload = info["max_payload"]
        await super()._process_info(info, initial_connection)


class Visitor(MendedClient):
    """A client of one server that another knows, with its credentials and its name for TLS."""

    def __init__(self, server: Srv) -> None:
        super().__init__()
        self._server = copy.copy(server)

    def _setup_server_pool(self, connect_url: object) -> None:
        self._server_pool = [self._server]

    async def _select_next_server(self) -> None:
        """nats-py would go on trying."""
        await self._connect_to_server(self._server)
        self._current_server = self._server
