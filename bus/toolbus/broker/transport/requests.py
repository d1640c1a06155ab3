"""The requests that await an answer.

nats-py's own would be buffered through an outage, and sent long afterwards.
"""

import asyncio
import contextlib
import itertools
from functools import partial

import nats.errors

from toolbus.broker.transport.client import MendedClient
from toolbus.broker.transport.messages import Message
from toolbus.concurrency.background import Background
from toolbus.concurrency.timers import Alarms
from toolbus.model.errors import BrokerError, NotStoredError

REQUEST_TIMEOUT = 3.0
NO_ANSWER = "the broker did not answer"
_LONGEST_BACKLOG = 60


class Requests:
    def __init__(self, inbox: str, alarms: Alarms, background: Background) -> None:
        self.inboxes = f"{inbox}.*"
        self._inbox = inbox
        self._alarms = alarms
        self._background = background
        self._numbers = itertools.count()
        self._open: dict[str, tuple[str, asyncio.Future[Message]]] = {}

    async def send(
        self,
        client: MendedClient,
        subject: str,
        data: bytes,
        headers: dict[str, str] | None,
        timeout: float,
    ) -> Message:
        inbox = f"{self._inbox}.{next(self._numbers)}"
        response: asyncio.Future[Message] = asyncio.Future()
        self._open[inbox] = (subject, response)
        timer = self._alarms.after(timeout, partial(self._expire, client, inbox))
        try:
            await client.publish(subject, data, inbox, headers)
            message: Message = await response
        finally:
            timer.cancel()
            self._open.pop(inbox, None)
        if message.headers and message.headers.get("Status") == "503":
            raise NotStoredError("JetStream is not ready")
        return message

    async def on_response(self, message: Message) -> None:
        if response := self._awaited(message.subject):
            response.set_result(message)

    def fail_all(self, error: type[BrokerError], reason: str, to: str | None = None) -> bool:
        """Returns whether there were any. `to` picks those to one subject, given in lower case."""
        failed = [key for key, (subject, _) in self._open.items() if to in (None, subject.lower())]
        for inbox in failed:
            self._fail(inbox, error(reason))
        return bool(failed)

    def _expire(self, client: MendedClient, inbox: str) -> None:
        if client.is_carrying_bulk:
            self._background.spawn(self._outwait_backlog(client, inbox))
        else:
            self._fail(inbox, BrokerError(NO_ANSWER))

    async def _outwait_backlog(self, client: MendedClient, inbox: str) -> None:
        """The answer may only be behind other bytes, and asking again would add to those."""
        with contextlib.suppress(nats.errors.Error, OSError, RuntimeError):
            await client.flush(_LONGEST_BACKLOG)
        self._fail(inbox, BrokerError(NO_ANSWER))

    def _fail(self, inbox: str, error: BrokerError) -> None:
        if response := self._awaited(inbox):
            response.set_exception(error)

    def _awaited(self, inbox: str) -> asyncio.Future[Message] | None:
        request = self._open.get(inbox)
        return request[1] if request and not request[1].done() else None
