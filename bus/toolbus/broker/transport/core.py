"""One connection to NATS that comes back for ever, and whose failures are all BrokerErrors."""

import asyncio
import contextlib
import logging
import re
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import nats.errors
from nats.aio.client import Srv

from toolbus.broker import limits
from toolbus.broker.login import Login, split_urls
from toolbus.broker.problems import Problems
from toolbus.broker.transport.client import MendedClient, SubscriptionRefusedError, Visitor
from toolbus.broker.transport.messages import Message
from toolbus.broker.transport.pacing import Pacing
from toolbus.broker.transport.requests import REQUEST_TIMEOUT, Requests
from toolbus.broker.transport.subscriptions import Subscriptions
from toolbus.concurrency.background import Background
from toolbus.concurrency.timers import Alarms
from toolbus.model.errors import BrokerError, DeniedError, NotStoredError, SetupError
from toolbus.model.names import inbox_prefix

log = logging.getLogger(__name__)

_HEADER_ROOM = 256
_DENIAL = re.compile(r'permissions violation for (publish|subscription) to "([^"]*)"', re.I)
_TOO_MANY_CONNECTIONS = re.compile(r"maximum (account active )?connections", re.I)
_OPTIONS: dict[str, Any] = {
    "max_reconnect_attempts": -1,
    "reconnect_time_wait": 0.25,
    # A frozen server keeps its socket open. Only missed pings reveal it.
    "ping_interval": 1.5,
    "max_outstanding_pings": 2,
    # Above this size, nats-py waits for its socket, and swallows a cancellation meanwhile.
    "pending_size": 1 << 30,
    "skip_subject_validation": True,
}


class CoreConnection:
    def __init__(self, url: str, name: str, login: Login, group: str = "") -> None:
        self._login = login
        self._options: dict[str, Any] = _OPTIONS | login.options() | {"name": name}
        self.group = group
        """Set for a confined worker, which has only the rights of this group."""
        self._servers, self.address = split_urls(url)
        """The URL without its credentials, for messages."""
        self.epoch = 0
        """Changes whenever the connection drops: what was known of the broker may be stale."""
        self.connected_at = 0.0
        self.on_reconnect: list[Callable[[], None]] = []
        self.is_linked = True
        """False while a leaf node cannot reach its hub. The broker then counts as away."""
        self.client = MendedClient()
        self.beside: CoreConnection | None = None
        """Another connection of this process, whose server is the first to try."""
        self.alarms = Alarms()
        self.background = Background()
        self.problems = Problems()
        self.pacing = Pacing()
        self._awaiting_room: asyncio.Task[None] | None = None
        self._advice = "start `nats-server -js -a 127.0.0.1`, or name another broker with --nats"
        self._requests = Requests(self.new_inbox(), self.alarms, self.background)
        self._subscriptions = Subscriptions(lambda: self.client, self.new_inbox)
        self.subscribe = self._subscriptions.add
        self.unsubscribe = self._subscriptions.remove
        self.allowed_subscriptions = self._subscriptions.allowed
        self._deaf_in = -1
        """The epoch in which the broker denied us our inbox."""
        self._closing = False
        self._overhead = _HEADER_ROOM

    @property
    def is_up(self) -> bool:
        return self.is_linked and self.client.is_connected

    @property
    def max_size(self) -> int:
        """The most bytes in one message. With its headers, a larger one closes the connection."""
        return self.client._max_payload - self._overhead

    def new_inbox(self) -> str:
        return f"{inbox_prefix(self.group)}.{secrets.token_hex(8)}"

    async def open(self, patience: float | None = None) -> None:
        """Connect, waiting `patience` seconds or for ever for a broker that is not there yet."""
        self._subscriptions.handlers[self._requests.inboxes] = self._requests.on_response
        first = asyncio.ensure_future(self._connect())
        try:
            done, _ = await asyncio.wait([first], timeout=patience or 1)
            advice = self._advice
            if not done and patience:
                raise SetupError(f"Cannot reach NATS at {self.address}: {advice}.")
            if not done:
                log.warning("Cannot reach NATS at %s, so waiting for it: %s.", self.address, advice)
            await first
            with contextlib.suppress(nats.errors.Error):
                await self.client.flush()  # By its end, the account's max_payload is known.
                self.pacing = Pacing(latency=2 * await self.client.rtt())
        except nats.errors.Error as error:
            raise SetupError(f"Cannot use NATS at {self.address} ({error}).") from None
        finally:
            first.cancel()

    async def _connect(self) -> None:
        self.client = MendedClient()
        if self.beside:
            self.client.start_where(self.beside.client)
        await self.client.connect(
            self._servers,
            error_cb=self._on_error,
            disconnected_cb=self._on_disconnect,
            reconnected_cb=self._on_reconnect,
            closed_cb=self._on_closed,
            **self._options,
        )
        self.connected_at = time.time()
        await self._subscriptions.renew()

    @contextlib.asynccontextmanager
    async def visit(self, server: Srv) -> AsyncIterator[Visitor]:
        """A second connection, which does not come back. It raises nats-py's own errors."""

        async def note(error: Exception) -> None:
            log.debug("NATS, on a visit: %s", error)

        async def leave() -> None:
            with contextlib.suppress(nats.errors.Error, OSError):
                await visitor.close()

        visitor = Visitor(server)
        try:
            await visitor.connect(
                error_cb=note, allow_reconnect=False, inbox_prefix=self.new_inbox(), **self._options
            )
            yield visitor
        finally:
            # Cancelled halfway, nats-py would leave its socket open and its tasks behind.
            await asyncio.shield(self.background.spawn(leave()))

    async def close(self) -> None:
        self._closing = True
        await self.background.cancel()
        with contextlib.suppress(nats.errors.Error, OSError):
            async with asyncio.timeout(2):
                if self.client.is_connected:
                    await self.client.flush()
                if self.connected_at:
                    await self.client.close()

    async def _on_error(self, error: Exception) -> None:
        # Permission denials and dropped messages show nowhere else.
        if denial := _DENIAL.search(str(error)):
            self._on_denial(denial[1].lower() == "publish", denial[2].lower())
        elif isinstance(error, SubscriptionRefusedError):
            if not self._awaiting_room or self._awaiting_room.done():
                waiting = self._subscriptions.await_room(self._options["name"], self.problems)
                self._awaiting_room = self.background.spawn(waiting)
        elif _TOO_MANY_CONNECTIONS.search(str(error)):
            self._advice = "it is at max_connections; raise that, since each process needs one"
            if self.connected_at:
                self.problems.warn(f"Cannot reach NATS at {self.address}: {self._advice}.")
        elif problem := self._login.diagnose(error, self.client._server_info):
            if not self.connected_at:
                raise SetupError(f"NATS at {self.address} {problem}.") from None
            self.problems.warn(f"NATS at {self.address} {problem}. Still trying.")
        elif isinstance(error, ConnectionResetError | BrokenPipeError) and not self.connected_at:
            # The server's own limit ends the connection so fast that its reason is lost.
            self._advice = "it hangs up, as it does at max_connections; its log says why"
        else:
            loud = self.is_up and not isinstance(error, OSError | nats.errors.StaleConnectionError)
            log.log(logging.WARNING if loud else logging.DEBUG, "NATS: %s", error)

    def _on_denial(self, is_publish: bool, subject: str) -> None:
        """Fail the requests that it concerns. nats-py has put the subject in lower case."""
        reason = f"NATS denies us the right to {'publish' if is_publish else 'listen'} on {subject}"
        if is_deaf := not is_publish and subject == self._requests.inboxes.lower():
            self._deaf_in = self.epoch
        denied = self._requests.fail_all(DeniedError, reason, None if is_deaf else subject)
        if not (denied or is_deaf):
            self.problems.warn(
                f"{reason}. Compare its users with what `toolbus nats-config` prints."
            )

    async def _on_disconnect(self) -> None:
        self.end_epoch()
        if not self._closing:
            log.warning("Lost NATS at %s; reconnecting.", self.address)

    async def _on_reconnect(self) -> None:
        log.info("Reconnected to NATS.")
        self._begin_epoch()

    def start_over(self) -> None:
        """Have every part of this process do what it does after a reconnect."""
        self.end_epoch()
        self._begin_epoch()

    def end_epoch(self) -> None:
        self.epoch += 1
        self._requests.fail_all(BrokerError, "the connection to the broker was lost")

    def _begin_epoch(self) -> None:
        self.connected_at = time.time()
        for callback in self.on_reconnect:
            callback()

    async def _on_closed(self) -> None:
        # nats-py gives up for good after most errors that a server sends.
        async def reopen() -> None:
            await asyncio.sleep(1)
            await self._connect()
            await self._on_reconnect()

        if not self._closing:
            self.background.spawn(reopen())

    def publish(
        self, subject: str, data: bytes, reply: str = "", headers: dict[str, str] | None = None
    ) -> None:
        """Send without confirmation. Whoever needs the message must be able to do without it."""
        try:
            self.client.send(subject, data, reply, headers)
        except nats.errors.Error as error:
            log.warning("Dropped a message to %s (%s).", subject, error)

    def request(
        self,
        subject: str,
        data: bytes = b"",
        headers: dict[str, str] | None = None,
        timeout: float = REQUEST_TIMEOUT,
        even_if_cut_off: bool = False,
    ) -> Awaitable[Message]:
        if not (self.client.is_connected and (self.is_linked or even_if_cut_off)):
            raise NotStoredError("the broker is away")
        if self._deaf_in == self.epoch:
            raise DeniedError(f"NATS denies us the right to listen on {self._requests.inboxes}")
        if len(data) > self.max_size:
            raise limits.too_large(len(data), self.client.max_payload)
        return self._requests.send(self.client, subject, data, headers, timeout)
