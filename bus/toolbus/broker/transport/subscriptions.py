"""A connection's subscriptions, which outlive its client and must fit max_subscriptions."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

import nats.errors
from nats.aio.subscription import Subscription

from toolbus.broker.limits import LimitError
from toolbus.broker.problems import Problems
from toolbus.broker.transport.client import MendedClient
from toolbus.broker.transport.messages import Handler
from toolbus.broker.transport.requests import NO_ANSWER
from toolbus.model.errors import BrokerError

_LOOK_FOR_ROOM_EVERY = 5.0


class Subscriptions:
    def __init__(self, client: Callable[[], MendedClient], new_inbox: Callable[[], str]) -> None:
        self._client = client
        self._new_inbox = new_inbox
        self.handlers: dict[str, Handler] = {}
        self._made: dict[str, Subscription] = {}
        self._counting = asyncio.Lock()

    async def renew(self) -> None:
        """Make them all on a new client."""
        for subject, handler in list(self.handlers.items()):
            self._made[subject] = await self._client().listen(subject, handler)

    async def add(self, subject: str, handler: Handler) -> None:
        if subject not in self.handlers:
            self.handlers[subject] = handler
            if not self._client().is_closed:
                self._made[subject] = await self._client().listen(subject, handler)

    async def remove(self, subject: str) -> None:
        """Stop listening, after handling what the server has already sent."""
        self.handlers.pop(subject, None)
        if subscription := self._made.pop(subject, None):
            # uvloop raises RuntimeError for a socket that has closed since we last read from it.
            with contextlib.suppress(nats.errors.Error, TimeoutError, RuntimeError):
                async with asyncio.timeout(1):
                    is_connected = self._client().is_connected
                    stop: Any = subscription.drain if is_connected else subscription.unsubscribe
                    await stop()

    async def allowed(self, wanted: int) -> int:
        """How many we may have in all, or `wanted` if that is less."""
        try:
            async with self._counting:
                held = len(self._made)
                more = max(0, wanted - held)
                return held + await self._client().room_for(more, self._new_inbox())
        except (nats.errors.Error, TimeoutError):
            raise BrokerError(NO_ANSWER) from None

    async def await_room(self, name: str, problems: Problems) -> None:
        """A subscription was refused, and only a new connection is sure to have them all."""
        said = f"NATS refuses some of the {len(self.handlers)} subscriptions of {name}"
        error = LimitError("max_subscriptions", f"{said}; raise max_subscriptions")
        while True:
            problems.report_limit(error)
            await asyncio.sleep(_LOOK_FOR_ROOM_EVERY)
            with contextlib.suppress(BrokerError):
                wanted = len(self._made) + 1
                if await self.allowed(wanted) == wanted:
                    return await self._client().force_reconnect()
