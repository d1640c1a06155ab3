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
from toolbus.concurrency.timers import Alarm, Alarms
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
        self._open: dict[str, tuple[str, asyncio.Future[Message], Alarm]] = {}
        """By inbox. One that was cancelled stays until it is answered, or its time is up."""

    def send(
        self,
        client: MendedClient,
        subject: str,
        data: bytes,
        headers: dict[str, str] | None,
        timeout: float,
    ) -> asyncio.Future[Message]:
        inbox = f"{self._inbox}.{next(self._numbers)}"
        client.send(subject, data, inbox, headers)
        response: asyncio.Future[Message] = asyncio.Future()
        alarm = self._alarms.after(timeout, partial(self._expire, client, inbox))
        self._open[inbox] = (subject, response, alarm)
        return response

    def on_response(self, message: Message) -> None:
        if message.headers and message.headers.get("Status") == "503":
            self._fail(message.subject, NotStoredError("JetStream is not ready"))
        elif response := self._close(message.subject):
            response.set_result(message)

    def fail_all(self, error: type[BrokerError], reason: str, to: str | None = None) -> bool:
        """Returns whether there were any. `to` picks those to one subject, given in lower case."""
        failed = [key for key, each in self._open.items() if to in (None, each[0].lower())]
        return sum(self._fail(inbox, error(reason)) for inbox in failed) > 0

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

    def _fail(self, inbox: str, error: BrokerError) -> bool:
        if response := self._close(inbox):
            response.set_exception(error)
        return response is not None

    def _close(self, inbox: str) -> asyncio.Future[Message] | None:
        """The request's future, if anybody still waits for it."""
        if request := self._open.pop(inbox, None):
            _, response, alarm = request
            alarm.cancel()
            return None if response.done() else response
        return None
