"""Ways to read much from the broker for operators, without crowding out the calls."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")
_AT_ONCE = 32


class SharedRead(Generic[T]):
    """However many ask, one read is under way at a time, and its result serves for a while."""

    def __init__(self, read: Callable[[], Awaitable[T]], fresh_for: float) -> None:
        self._read = read
        self.fresh_for = fresh_for
        self._lock = asyncio.Lock()
        self._read_at = -math.inf
        self._is_expired = True

    async def __call__(self) -> T:
        asked = time.monotonic()
        async with self._lock:
            if self._is_expired or asked > self._read_at + self.fresh_for:
                self._is_expired, self._read_at = False, -math.inf
                self._result = await self._read()
                self._read_at = time.monotonic()
            return self._result

    def expire(self) -> None:
        """Whoever asks from now on gets no read that has already begun."""
        self._is_expired = True


async def in_batches(read: Callable[[T], Awaitable[R]], items: Sequence[T]) -> list[R]:
    results: list[R] = []
    for first in range(0, len(items), _AT_ONCE):
        results += await asyncio.gather(*map(read, items[first : first + _AT_ONCE]))
    return results
