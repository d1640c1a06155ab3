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
from nats.aio.subscription import Subscription

from toolbus.broker import limits, padding
from toolbus.broker.client import MendedClient, SubscriptionRefusedError
from toolbus.broker.limits import Account, LimitError
from toolbus.broker.login import Login, split_urls
from toolbus.broker.problems import Problems
from toolbus.broker.server import Hub, Server
from toolbus.concurrency.background import Background
from toolbus.concurrency.timers import Alarms
from toolbus.model.errors import BrokerError, DeniedError, FullError, NotStoredError, SetupError
from toolbus.model.names import inbox_prefix

log = logging.getLogger(__name__)
T = TypeVar("T")

REQUEST_TIMEOUT = 3.0
RETRY_PAUSE = 0.2
LINK_CHECKED_EVERY = 0.5
NO_STREAM = 10059
_HEADER_ROOM = 256
_NO_ANSWER = "the broker did not answer"
_NO_ROOM = {10028, 10077}
_DENIAL = re.compile(r'permissions violation for (publish|subscription) to "([^"]*)"', re.I)
_TOO_MANY_CONNECTIONS = re.compile(r"maximum (account active )?connections", re.I)
_LOOK_FOR_ROOM_EVERY = 5.0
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


def api_prefix(domain: str) -> str:
    return f"$JS.{domain}.API" if domain else "$JS.API"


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


class Connection:
    def __init__(
        self, url: str, name: str, login: Login, group: str = "", replicas: int = 1
    ) -> None:
        self._login = login
        self._options = _OPTIONS | login.options()
        self.group = group
        """Set for a confined worker, which has only the rights of this group."""
        self._servers, self.address = split_urls(url)
        """The URL without its credentials, for messages."""
        self.domain = login.domain
        self.api_prefix = api_prefix(login.domain)
        self.hub = Hub({}, has_api_level=False)
        self.account = Account()
        """As it was last read."""
        self.pads = False
        """Whether stored messages need padding, lest they evict others."""
        self.epoch = 0
        """Changes whenever the connection drops: what was known of the broker may be stale."""
        self.connected_at = 0.0
        self.on_reconnect: list[Callable[[], None]] = []
        self.client = MendedClient()
        self.alarms = Alarms()
        self.background = Background()
        self.problems = Problems()
        self._replicas = replicas
        self._is_linked = True
        self._counting = asyncio.Lock()
        self._awaiting_room: asyncio.Task[None] | None = None
        self._advice = "start `nats-server -js -a 127.0.0.1`, or name another broker with --nats"
        self._name = name
        self._handlers: dict[str, Handler] = {}
        self._subscriptions: dict[str, Subscription] = {}
        self._inbox = self.new_inbox()
        self._numbers = itertools.count()
        self._requests: dict[str, tuple[str, asyncio.Future[Message]]] = {}
        self._deaf_in = -1
        """The epoch in which the broker denied us our inbox."""
        self._closing = False

    @property
    def is_up(self) -> bool:
        return self._is_linked and self.client.is_connected

    @property
    def max_size(self) -> int:
        """The most bytes in one message. With its headers, a larger one closes the connection."""
        return self.client.max_payload - _HEADER_ROOM - self.pads * 2 * padding.BLOCK

    @property
    def server(self) -> Server:
        return Server(self.client._server_info, self.domain, self.hub)

    def new_inbox(self) -> str:
        return f"{inbox_prefix(self.group)}.{secrets.token_hex(8)}"

    async def open(self, patience: float | None = None) -> None:
        """Connect, waiting `patience` seconds or for ever for a broker that is not there yet."""
        self._handlers[f"{self._inbox}.*"] = self._on_response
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
        except nats.errors.Error as error:
            raise SetupError(f"Cannot use NATS at {self.address} ({error}).") from None
        finally:
            first.cancel()

    async def _connect(self) -> None:
        self.client = MendedClient()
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
                self._awaiting_room = self.background.spawn(self._await_room())
        elif _TOO_MANY_CONNECTIONS.search(str(error)):
            self._advice = "it is at max_connections; raise that, since each process needs one"
            if self.connected_at:
                self.problems.warn(f"Cannot reach NATS at {self.address}: {self._advice}.")
        elif problem := self._login.diagnose(error, self.server.greeting):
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
        if is_deaf := not is_publish and subject == f"{self._inbox}.*".lower():
            self._deaf_in = self.epoch
        denied = [
            key for key, (to, _) in self._requests.items() if is_deaf or to.lower() == subject
        ]
        for inbox in denied:
            self._fail(inbox, reason, DeniedError)
        if not (denied or is_deaf):
            self.problems.warn(
                f"{reason}. Compare its users with what `toolbus nats-config` prints."
            )

    async def _on_disconnect(self) -> None:
        self._end_epoch()
        if not self._closing:
            log.warning("Lost NATS at %s; reconnecting.", self.address)

    async def _on_reconnect(self) -> None:
        log.info("Reconnected to NATS.")
        self._begin_epoch()

    def set_linked(self, is_linked: bool) -> None:
        """Say whether our domain can be reached. While it cannot, the broker counts as away."""
        was_linked, self._is_linked = self._is_linked, is_linked
        if was_linked and not is_linked:
            said = "NATS at %s has lost the JetStream domain %r; waiting for it."
            log.warning(said, self.address, self.domain)
            self._end_epoch()
        elif is_linked and not was_linked:
            log.info("Reached the JetStream domain %r again.", self.domain)
            self.start_over()

    def start_over(self) -> None:
        """Have every part of this process do what it does after a reconnect."""
        self._end_epoch()
        self._begin_epoch()

    def _end_epoch(self) -> None:
        self.epoch += 1
        for inbox in list(self._requests):
            self._fail(inbox, "the connection to the broker was lost")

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
                    is_connected = self.client.is_connected
                    stop: Any = subscription.drain if is_connected else subscription.unsubscribe
                    await stop()

    async def allowed_subscriptions(self, wanted: int) -> int:
        """How many we may have in all, or `wanted` if that is less."""
        try:
            async with self._counting:
                held = len(self._subscriptions)
                return held + await self.client.room_for(max(0, wanted - held), self.new_inbox())
        except (nats.errors.Error, TimeoutError):
            raise BrokerError(_NO_ANSWER) from None

    async def _await_room(self) -> None:
        """A subscription was refused, and only a new connection is sure to have them all."""
        said = f"NATS refuses some of the {len(self._handlers)} subscriptions of {self._name}"
        error = LimitError("max_subscriptions", f"{said}; raise max_subscriptions")
        while True:
            self.problems.report_limit(error)
            await asyncio.sleep(_LOOK_FOR_ROOM_EVERY)
            with contextlib.suppress(BrokerError):
                wanted = len(self._subscriptions) + 1
                if await self.allowed_subscriptions(wanted) == wanted:
                    return await self.client.force_reconnect()

    async def publish(
        self, subject: str, data: bytes, reply: str = "", headers: dict[str, str] | None = None
    ) -> None:
        """Send without confirmation. Whoever needs the message must be able to do without it."""
        try:
            await self.client.publish(subject, data, reply, headers)
        except nats.errors.Error as error:
            log.warning("Dropped a message to %s (%s).", subject, error)

    async def request(
        self,
        subject: str,
        data: bytes = b"",
        headers: dict[str, str] | None = None,
        timeout: float = REQUEST_TIMEOUT,
        even_if_cut_off: bool = False,
    ) -> Message:
        # nats-py's own would buffer the request through an outage and send it long afterwards.
        if not (self.is_up or (even_if_cut_off and self.client.is_connected)):
            raise NotStoredError("the broker is away")
        if self._deaf_in == self.epoch:
            raise DeniedError(f"NATS denies us the right to listen on {self._inbox}.*")
        if len(data) > self.max_size:
            raise limits.too_large(len(data), self.client.max_payload)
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
        answer = await self.request(f"{self.api_prefix}.{method}", data, timeout=timeout)
        try:
            return self.unwrap(answer, ignore)
        except LimitError:
            await self.read_account()  # The error is to name the limit's value as it is now.
            return self.unwrap(answer)

    async def store(self, subject: str, data: bytes, headers: dict[str, str] | None = None) -> int:
        """Publish to a stream, and return the sequence number under which it was stored."""
        if self.pads:
            headers = padding.padded(subject, data, headers or {})
        if self.domain and subject.startswith("$KV."):  # A leaf node does not pass these on.
            subject = f"{self.api_prefix}.{subject}"
        answer = await self.request(subject, data, headers)
        try:
            return int(self.unwrap(answer)["seq"])
        except LimitError as error:
            self.problems.report_limit(error)
            raise

    async def read_account(self) -> Account:
        """A user who may not ask goes on as if there were no limits."""
        with contextlib.suppress(DeniedError):
            info = self.unwrap(await self.request(f"{self.api_prefix}.INFO"))
            self.account = Account.of(info, self._replicas)
        return self.account

    async def stream_names(self, subject: str = "") -> list[str]:
        """Those of the account's streams that take `subject`, or all of them."""
        names: list[str] = []
        while True:
            page = await self.api("STREAM.NAMES", {"subject": subject, "offset": len(names)})
            names += page["streams"] or ()
            if not page["streams"] or len(names) >= page["total"]:
                return names

    def unwrap(self, message: Message, ignore: Container[int] = ()) -> dict[str, Any]:
        body: dict[str, Any] = msgspec.json.decode(message.data)
        if not (error := body.get("error")):
            return body
        code, description = error.get("err_code", 0), error.get("description", "")
        if code in ignore:
            return {}
        if limit := self.account.explain(code, description, body.get("stream", "")):
            raise limit
        if code in _NO_ROOM and "closed" not in description:
            raise FullError(description)
        raise ApiError(code, description)
