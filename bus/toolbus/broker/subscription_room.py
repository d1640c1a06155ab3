"""Keeps a worker within max_subscriptions, by finding room for a tool before it is served."""

import asyncio
import math
import time

from toolbus.broker import limits
from toolbus.broker.connection import Connection

_FOR_THE_REST = 4
"""A worker's subscriptions that belong to no tool."""
_TRUSTED_FOR = 5.0


class SubscriptionRoom:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._reserved: set[str] = set()
        self._allowed = 0
        """How many the server has been seen to allow."""
        self._refused_at = -math.inf
        self._lock = asyncio.Lock()

    async def reserve(self, names: set[str]) -> None:
        """Set a subscription aside for each name that has none yet, or raise LimitError."""
        async with self._lock:
            if not (new := names - self._reserved):
                return
            needed = _FOR_THE_REST + len(self._reserved) + len(new)
            if needed > self._allowed and time.monotonic() > self._refused_at + _TRUSTED_FOR:
                # Trying for twice as many keeps the trials few, however many tools come.
                self._allowed = await self._connection.allowed_subscriptions(2 * needed)
                if self._allowed < 2 * needed:
                    self._refused_at = time.monotonic()
            if needed > self._allowed:
                raise limits.out_of_subscriptions(self._allowed)
            self._reserved |= new
