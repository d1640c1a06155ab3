"""Keeps large messages from piling up on a slow network, where all else would wait behind them.

A connection is one line of bytes each way. So only as many large ones may be under way as arrive
in a moment, and the rest wait in the process, where pings, claims and small calls overtake them.
"""

import asyncio
import bisect
import contextlib
import math
import time
from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass

from toolbus.model.recent import Recent

BULK = 16 * 1024
"""Anything smaller never waits."""
PIECE = 128 * 1024
"""The smallest window, and so the size of a chunk on a slow network."""
_UNMEASURED = 512 * 1024
_WIDEST = 4 * 1024 * 1024
_MOMENT = 0.25
_FAST_FOR = 1.0
_SLOW_FOR = 10.0
"""How long a measure is trusted. A network can turn slow at any time."""
_SLOW_RATE = 1e6


def rank_of(size: int) -> float:
    """A payload's place in line, which is when it would be through if it had a slow network alone.

    If payloads took turns by the chunk, all would arrive at the end, and none by its deadline.
    """
    return time.monotonic() + size / _SLOW_RATE


def time_to_cross(until: float) -> float:
    """The seconds that arguments get. The rest is for saying, in time, that nothing has run."""
    left = until - time.time()
    return left - min(2.0, left / 4)


@dataclass(eq=False)
class Transfer:
    size: int
    ahead: int
    """The bytes that were under way when it began."""
    began: float


class Window:
    """The bytes under way to one receiver."""

    def __init__(self, latency: float = 0.0, starts_slowly: bool = False) -> None:
        """With `starts_slowly`, transfers go one at a time until the network has been measured."""
        self._moment = _MOMENT + latency
        self._starts_slowly = starts_slowly
        self._measure = (_UNMEASURED, -math.inf)
        self._transfers: list[Transfer] = []
        self._line: list[tuple[float, asyncio.Event]] = []

    @property
    def size(self) -> int:
        return self._measured or _UNMEASURED

    @property
    def _measured(self) -> int:
        size, at = self._measure
        is_trusted = time.monotonic() < at + (_FAST_FOR if size > _UNMEASURED else _SLOW_FOR)
        return size if is_trusted else 0

    @contextlib.asynccontextmanager
    async def carrying(self, size: int, rank: float | None = None) -> AsyncIterator[Transfer]:
        """The block ends once the bytes have arrived. It may correct the transfer's size."""
        transfer = await self._begin(size, rank)
        try:
            yield transfer
        except asyncio.CancelledError:
            # Its bytes are still on their way. Else each of many that give up would add its own.
            asyncio.get_running_loop().call_later(self._moment, self._release, transfer)
            raise
        except BaseException:
            transfer.size = transfer.ahead = 0  # Nothing is known to have arrived.
            self.end(transfer)
            raise
        self.end(transfer)

    async def begin_soon(self, size: int) -> Transfer | None:
        """None if the receiver is too slow for so many bytes, or too far behind."""
        oldest, patience = (
            self._transfers[0].began if self._transfers else math.inf,
            2 * self._moment,
        )
        if size <= self.size and time.monotonic() < oldest + patience:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    return await self._begin(size)
        return None

    def end(self, transfer: Transfer) -> None:
        self._release(transfer)
        now = time.monotonic()
        moments = max(now - transfer.began, 1e-6) / self._moment
        fitting = int((transfer.ahead + transfer.size) / moments)
        # A short transfer that was in time says little of how much more would have been.
        size = fitting if moments > 1 else max(fitting, self.size)
        self._measure = (min(max(size, PIECE), _WIDEST), now)

    async def _begin(self, size: int, rank: float | None = None) -> Transfer:
        place = (rank or time.monotonic(), woken := asyncio.Event())
        bisect.insort(self._line, place, key=lambda each: each[0])
        try:
            while self._line[0] is not place or not self._has_room_for(size):
                woken.clear()
                await woken.wait()
        finally:
            self._line.remove(place)
            self._wake_first()
        self._transfers.append(transfer := Transfer(size, self._under_way, time.monotonic()))
        return transfer

    @property
    def _under_way(self) -> int:
        return sum(each.size for each in self._transfers)

    def _has_room_for(self, size: int) -> bool:
        room = self._measured if self._starts_slowly else self.size
        return not self._transfers or self._under_way + size <= room

    def _release(self, transfer: Transfer) -> None:
        self._transfers.remove(transfer)
        self._wake_first()

    def _wake_first(self) -> None:
        if self._line:
            self._line[0][1].set()


class Pacing:
    """A process's windows."""

    def __init__(self, latency: float = 0.0) -> None:
        self._latency = latency
        self.stores = Window(latency)
        self.chunks_out = Window(latency, starts_slowly=True)
        """Chunks wait here first, so that few of them are in the line for `stores`."""
        self.chunks_in = Window(latency, starts_slowly=True)
        self._receivers = Recent[Hashable, Window](1000)
        self._unconfirmed: dict[str, tuple[Window, Transfer, asyncio.TimerHandle]] = {}

    async def may_push(self, receiver: Hashable, call_id: str, size: int) -> bool:
        """Whether a payload may go inline, which the broker pushes at whatever speed it comes.

        If so, it counts against the receiver's window until `confirm`.
        """
        if not (window := self._receivers.get(receiver)):
            # Its word takes twice the way, and waits for two processes that may be busy.
            self._receivers.put(receiver, window := Window(2 * self._latency + _MOMENT))
        if transfer := await window.begin_soon(size):
            self.confirm(call_id)
            lapse = asyncio.get_running_loop().call_later(_SLOW_FOR, self.confirm, call_id)
            self._unconfirmed[call_id] = (window, transfer, lapse)
        return bool(transfer)

    def confirm(self, call_id: str) -> None:
        if pushed := self._unconfirmed.pop(call_id, None):
            window, transfer, lapse = pushed
            lapse.cancel()
            window.end(transfer)
