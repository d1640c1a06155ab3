"""The outcomes of writes that found the broker's disk full, and are recorded once it has room.

Their callers have been answered. But a repeat, or the next run of a tool that called this one, has
only the ledger, and would take the silent claim there for a lost worker.
"""

import asyncio
import contextlib

from toolbus.concurrency.background import Background
from toolbus.concurrency.room import MIB
from toolbus.model import codec
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError
from toolbus.model.outcomes import Outcome
from toolbus.stores.lease import Lease

_PATIENCE = 300.0
_TRY_EVERY = 0.5
_MOST_BYTES = 32 * MIB


class LateOutcomes:
    def __init__(self, background: Background) -> None:
        self._background = background
        self._turn = asyncio.Lock()
        self._bytes = 0

    def keep(self, call: Call, lease: Lease, outcome: Outcome) -> None:
        size = len(call.params.json) + len(codec.encode(outcome))
        if self._bytes + size <= _MOST_BYTES:
            self._bytes += size
            self._background.spawn(self._record(lease, outcome, size))

    async def _record(self, lease: Lease, outcome: Outcome, size: int) -> None:
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE):
                    while not await self._try(lease, outcome):
                        pass
        finally:
            self._bytes -= size

    async def _try(self, lease: Lease, outcome: Outcome) -> bool:
        """They take turns, and all pause after a refusal, to spare a broker that is in trouble."""
        async with self._turn:
            try:
                await lease.end_if_ours(outcome)
            except BrokerError:
                await asyncio.sleep(_TRY_EVERY)
                return False
            return True
