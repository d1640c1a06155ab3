"""A connection to JetStream: its API, its writes, and what is known of its account."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Container
from typing import Any, TypeVar

import msgspec

from toolbus.broker import padding
from toolbus.broker.limits import Account, LimitError
from toolbus.broker.login import Login
from toolbus.broker.quorum import Quorum
from toolbus.broker.server import Hub, Server
from toolbus.broker.transport.core import CoreConnection
from toolbus.broker.transport.messages import Message as Message
from toolbus.broker.transport.pacing import BULK
from toolbus.broker.transport.requests import REQUEST_TIMEOUT as REQUEST_TIMEOUT
from toolbus.model.errors import BrokerError, DeniedError, FullError

T = TypeVar("T")

RETRY_PAUSE = 0.2
LINK_CHECKED_EVERY = 0.5
NO_STREAM = 10059
_NO_ROOM = {10028, 10077}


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


class Connection(CoreConnection):
    def __init__(
        self, url: str, name: str, login: Login, group: str = "", replicas: int = 1
    ) -> None:
        super().__init__(url, name, login, group)
        self.domain = login.domain
        self.api_prefix = api_prefix(login.domain)
        self.hub = Hub({}, has_api_level=False)
        self.account = Account()
        """As it was last read."""
        self.pads = False
        """Whether stored messages need padding, lest they evict others."""
        self.stored_at = time.monotonic()
        self.quorum = Quorum()
        self._replicas = replicas

    def pad(self) -> None:
        if not self.pads:
            self.pads = True
            self._overhead += 2 * padding.BLOCK

    @property
    def server(self) -> Server:
        return Server(self.client._server_info, self.domain, self.hub)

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
            return self.unwrap(answer.data, ignore)
        except LimitError:
            await self.read_account()  # The error is to name the limit's value as it is now.
            return self.unwrap(answer.data)

    async def store(
        self,
        subject: str,
        data: bytes,
        headers: dict[str, str] | None = None,
        timeout: float = REQUEST_TIMEOUT,
    ) -> int:
        """Publish to a stream, and return the sequence number under which it was stored."""
        address = subject
        if self.pads or self.domain:
            address, headers = self.addressed(subject, data, headers)
        if len(data) <= BULK:
            answer = await self.request(address, data, headers, timeout)
        else:
            async with self.pacing.stores.carrying(len(data)):
                answer = await self.request(address, data, headers, timeout)
            self.client.confirmed_bytes += len(data)
        try:
            sequence = int(self.unwrap(answer.data)["seq"])
        except FullError as error:
            self.quorum.note_write(subject, self.epoch)
            if isinstance(error, LimitError):
                self.problems.report_limit(error)
            raise
        self.stored_at = time.monotonic()
        self.quorum.note_write(subject, self.epoch)
        return sequence

    async def confirm_quorum(self) -> None:
        """Fail if this node may be cut off. Its leaders would go on answering, from old data."""
        if self.quorum.is_in_doubt(self.epoch):
            with contextlib.suppress(FullError, DeniedError):
                await self.store(self.quorum.probe, b"")

    def addressed(
        self, subject: str, data: bytes, headers: dict[str, str] | None
    ) -> tuple[str, dict[str, str] | None]:
        """The subject and the headers with which a message to a stream has to go."""
        if self.pads:
            headers = padding.padded(subject, data, headers or {})
        if self.domain and subject.startswith("$KV."):  # A leaf node does not pass these on.
            subject = f"{self.api_prefix}.{subject}"
        return subject, headers

    async def read_account(self) -> Account:
        """A user who may not ask goes on as if there were no limits."""
        with contextlib.suppress(DeniedError):
            info = self.unwrap((await self.request(f"{self.api_prefix}.INFO")).data)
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

    def unwrap(self, answer: bytes, ignore: Container[int] = ()) -> dict[str, Any]:
        body: dict[str, Any] = msgspec.json.decode(answer)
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
