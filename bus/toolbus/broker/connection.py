"""One connection to NATS that comes back for ever, and whose failures are all BrokerErrors."""

import asyncio
import contextlib
import itertools
import logging
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Container
from functools import partial
from typing import Any, Protocol, TypeVar

import msgspec
import nats.errors
from nats.aio.client import DEFAULT_FLUSH_TIMEOUT, Client
from nats.aio.subscription import Subscription

from toolbus.broker.login import Login, split_urls
from toolbus.concurrency.background import Background
from toolbus.concurrency.timers import Alarms
from toolbus.model.errors import BrokerError, DeniedError, FullError, NotStoredError, SetupError
from toolbus.model.names import inbox_prefix

log = logging.getLogger(__name__)
T = TypeVar("T")

REQUEST_TIMEOUT = 3.0
RETRY_PAUSE = 0.2
_HEADER_ROOM = 256
_NO_ANSWER = "the broker did not answer"
_NO_ROOM = {10002, 10023, 10028, 10047, 10077}
_DENIAL = re.compile(r'permissions violation for (publish|subscription) to "([^"]*)"', re.I)
_REPEAT_WARNINGS_AFTER = 60.0
_OPTIONS: dict[str, Any] = {
    "max_reconnect_attempts": -1,
    "reconnect_time_wait": 0.25,
    # A frozen server keeps its socket open. Only missed pings reveal it.
    "ping_interval": 1.5,
    "max_outstanding_pings": 2,
    # Below this size, publishing never suspends. Above it, nats-py swallows a cancellation.
    "pending_size": 1 << 30,
    "skip_subject_validation": True,
}


class Message(Protocol):
    subject: str
    reply: str
    data: bytes
    headers: dict[str, str] | None


Handler = Callable[[Message], Awaitable[None]]


class ApiError(BrokerError):
    """JetStream answered with an error."""

    def __init__(self, code: int, description: str) -> None:
        super().__init__(description)
        self.code = code


async def persist(
    request: Callable[[], Awaitable[T]],
    until: float = float("inf"),
    after: type[BrokerError] = BrokerError,
) -> T:
    """Repeat a request that is safe to repeat `after` such a failure. A refusal is final."""
    while True:
        try:
            return await request()
        except after as error:
            if isinstance(error, FullError | DeniedError) or time.time() + RETRY_PAUSE >= until:
                raise
        await asyncio.sleep(RETRY_PAUSE)


class _FlushingClient(Client):
    async def flush(self, timeout: int = DEFAULT_FLUSH_TIMEOUT) -> None:
        """nats-py's PING overtakes what it has buffered, so only a second one confirms that.

        With one, a drain ends before the server has read its UNSUB, and drops what comes meanwhile.
        """
        await super().flush(timeout)
        await super().flush(timeout)


class Connection:
    def __init__(self, url: str, name: str, login: Login, group: str = "") -> None:
        self._login = login
        self._options = _OPTIONS | login.options()
        self.group = group
        """Set for a confined worker, which has only the rights of this group."""
        self._servers, self.address = split_urls(url)
        """The URL without its credentials, for messages."""
        self.epoch = 0
        """Changes whenever the connection drops: what was known of the broker may be stale."""
        self.connected_at = 0.0
        self.on_reconnect: list[Callable[[], None]] = []
        self.client = _FlushingClient()
        self.alarms = Alarms()
        self._name = name
        self._handlers: dict[str, Handler] = {}
        self._subscriptions: dict[str, Subscription] = {}
        self._inbox = self.new_inbox()
        self._numbers = itertools.count()
        self._requests: dict[str, tuple[str, asyncio.Future[Message]]] = {}
        self._deaf_in = -1
        """The epoch in which the broker denied us our inbox."""
        self._warned: set[str] = set()
        self._background = Background()
        self._closing = False

    @property
    def is_up(self) -> bool:
        return self.client.is_connected

    @property
    def max_size(self) -> int:
        """The most bytes in one message. With its headers, a larger one closes the connection."""
        return self.client.max_payload - _HEADER_ROOM

    @property
    def server_info(self) -> dict[str, Any]:
        return self.client._server_info

    @property
    def has_jetstream(self) -> bool:
        # In a cluster, JetStream may run on other servers than ours.
        return self.is_clustered or bool(self.server_info.get("jetstream"))

    @property
    def is_clustered(self) -> bool:
        return "cluster" in self.server_info

    @property
    def version(self) -> tuple[int, int, int]:
        server = self.client.connected_server_version
        return server.major, server.minor, server.patch

    def new_inbox(self) -> str:
        return f"{inbox_prefix(self.group)}.{secrets.token_hex(8)}"

    async def open(self, patience: float | None = None) -> None:
        """Connect, waiting `patience` seconds or for ever for a broker that is not there yet."""
        self._handlers[f"{self._inbox}.*"] = self._on_response
        advice = "start `nats-server -js -a 127.0.0.1`, or name another broker with --nats"
        first = asyncio.ensure_future(self._connect())
        try:
            done, _ = await asyncio.wait([first], timeout=patience or 1)
            if not done and patience:
                raise SetupError(f"Cannot reach NATS at {self.address}: {advice}.")
            if not done:
                log.warning("Cannot reach NATS at %s, so waiting for it: %s.", self.address, advice)
            await first
        except nats.errors.Error as error:
            raise SetupError(f"Cannot use NATS at {self.address} ({error}).") from None
        finally:
            first.cancel()

    async def _connect(self) -> None:
        self.client = _FlushingClient()
        await self.client.connect(
            self._servers,
            name=self._name,
            error_cb=self._on_error,
            disconnected_cb=self._on_disconnect,
            reconnected_cb=self._on_reconnect,
            closed_cb=self._on_closed,
            **self._options,
        )
        self.connected_at = time.time()
        for subject, handler in list(self._handlers.items()):
            self._subscriptions[subject] = await self.client.subscribe(subject, cb=handler)

    async def close(self) -> None:
        self._closing = True
        await self._background.cancel()
        with contextlib.suppress(nats.errors.Error, OSError):
            async with asyncio.timeout(2):
                if self.is_up:
                    await self.client.flush()
                if self.connected_at:
                    await self.client.close()

    async def _on_error(self, error: Exception) -> None:
        # Permission denials and dropped messages show nowhere else.
        if denial := _DENIAL.search(str(error)):
            self._on_denial(denial[1].lower() == "publish", denial[2].lower())
        elif problem := self._login.diagnose(error, self.server_info):
            if not self.connected_at:
                raise SetupError(f"NATS at {self.address} {problem}.") from None
            self._warn(f"NATS at {self.address} {problem}. Still trying.")
        else:
            loud = self.is_up and not isinstance(error, OSError | nats.errors.StaleConnectionError)
            log.log(logging.WARNING if loud else logging.DEBUG, "NATS: %s", error)

    def _on_denial(self, is_publish: bool, subject: str) -> None:
        """Fail the requests that it concerns. nats-py has put the subject in lower case."""
        reason = f"NATS denies us the right to {'publish' if is_publish else 'listen'} on {subject}"
        if is_deaf := not is_publish and subject == f"{self._inbox}.*".lower():
            self._deaf_in = self.epoch
        denied = [
            key for key, (to, _) in self._requests.items() if is_deaf or to.lower() == subject
        ]
        for inbox in denied:
            self._fail(inbox, reason, DeniedError)
        if not (denied or is_deaf):
            self._warn(f"{reason}. Compare its users with what `toolbus nats-config` prints.")

    def _warn(self, sentence: str) -> None:
        if sentence not in self._warned:
            self._warned.add(sentence)
            loop = asyncio.get_running_loop()
            loop.call_later(_REPEAT_WARNINGS_AFTER, self._warned.discard, sentence)
            log.warning("%s", sentence)

    async def _on_disconnect(self) -> None:
        self.epoch += 1
        for inbox in list(self._requests):
            self._fail(inbox, "the connection to the broker was lost")
        if not self._closing:
            log.warning("Lost NATS at %s; reconnecting.", self.address)

    async def _on_reconnect(self) -> None:
        self.connected_at = time.time()
        log.info("Reconnected to NATS.")
        for callback in self.on_reconnect:
            callback()

    async def _on_closed(self) -> None:
        # nats-py gives up for good after most errors that a server sends.
        async def reopen() -> None:
            await asyncio.sleep(1)
            await self._connect()
            await self._on_reconnect()

        if not self._closing:
            self._background.spawn(reopen())

    async def subscribe(self, subject: str, handler: Handler) -> None:
        if subject not in self._handlers:
            self._handlers[subject] = handler
            if not self.client.is_closed:
                self._subscriptions[subject] = await self.client.subscribe(subject, cb=handler)

    async def unsubscribe(self, subject: str) -> None:
        """Stop listening, after handling what the server has already sent."""
        self._handlers.pop(subject, None)
        if subscription := self._subscriptions.pop(subject, None):
            # uvloop raises RuntimeError for a socket that has closed since we last read from it.
            with contextlib.suppress(nats.errors.Error, TimeoutError, RuntimeError):
                async with asyncio.timeout(1):
                    stop: Any = subscription.drain if self.is_up else subscription.unsubscribe
                    await stop()

    async def publish(self, subject: str, data: bytes, reply: str = "") -> None:
        """Send without confirmation. Whoever needs the message must be able to do without it."""
        try:
            await self.client.publish(subject, data, reply)
        except nats.errors.Error as error:
            log.warning("Dropped a message to %s (%s).", subject, error)

    async def request(
        self,
        subject: str,
        data: bytes = b"",
        headers: dict[str, str] | None = None,
        timeout: float = REQUEST_TIMEOUT,
    ) -> Message:
        # nats-py's own would buffer the request through an outage and send it long afterwards.
        if not self.is_up:
            raise NotStoredError("the broker is away")
        if self._deaf_in == self.epoch:
            raise DeniedError(f"NATS denies us the right to listen on {self._inbox}.*")
        if len(data) > self.max_size:
            raise FullError(f"{len(data)} bytes are more than the broker's max_payload")
        inbox = f"{self._inbox}.{next(self._numbers)}"
        response: asyncio.Future[Message] = asyncio.Future()
        self._requests[inbox] = (subject, response)
        timer = self.alarms.after(timeout, partial(self._fail, inbox, _NO_ANSWER))
        try:
            await self.client.publish(subject, data, inbox, headers)
            message: Message = await response
        finally:
            timer.cancel()
            self._requests.pop(inbox, None)
        if message.headers and message.headers.get("Status") == "503":
            raise NotStoredError("JetStream is not ready")
        return message

    async def _on_response(self, message: Message) -> None:
        if response := self._awaited(message.subject):
            response.set_result(message)

    def _fail(self, inbox: str, reason: str, kind: type[BrokerError] = BrokerError) -> None:
        if response := self._awaited(inbox):
            response.set_exception(kind(reason))

    def _awaited(self, inbox: str) -> asyncio.Future[Message] | None:
        request = self._requests.get(inbox)
        return request[1] if request and not request[1].done() else None

    async def api(
        self,
        method: str,
        body: object = None,
        timeout: float = REQUEST_TIMEOUT,
        ignore: Container[int] = (),
    ) -> dict[str, Any]:
        """Call the JetStream API. An error whose code is in `ignore` gives an empty answer."""
        data = b"" if body is None else msgspec.json.encode(body)
        return unwrap(await self.request(f"$JS.API.{method}", data, timeout=timeout), ignore)

    async def store(self, subject: str, data: bytes, headers: dict[str, str] | None = None) -> int:
        """Publish to a stream, and return the sequence number under which it was stored."""
        return int(unwrap(await self.request(subject, data, headers))["seq"])


def unwrap(message: Message, ignore: Container[int] = ()) -> dict[str, Any]:
    body: dict[str, Any] = msgspec.json.decode(message.data)
    if error := body.get("error"):
        if error.get("err_code") in ignore:
            return {}
        if error.get("err_code") in _NO_ROOM and "closed" not in error["description"]:
            raise FullError(error["description"])
        raise ApiError(error.get("err_code", 0), error.get("description", ""))
    return body
