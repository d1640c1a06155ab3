"""Outcomes that found the broker's disk full, and are recorded once it has room.

Their callers have been answered. But a repeat, or the next run of a tool that called this one, has
only the ledger, and would take the silent claim there for a lost worker.
"""

import asyncio
import contextlib

from toolbus.concurrency.background import Background
from toolbus.model.errors import BrokerError
from toolbus.model.outcomes import Outcome
from toolbus.stores.lease import Lease

_PATIENCE = 300.0
_TRY_EVERY = 0.5


class LateOutcomes:
    """No call can be claimed on a full disk, so these are no more than were running."""

    def __init__(self, background: Background) -> None:
        self._background = background
        self._turn = asyncio.Lock()

    def keep(self, lease: Lease, outcome: Outcome) -> None:
        self._background.spawn(self._record(lease, outcome))

    async def _record(self, lease: Lease, outcome: Outcome) -> None:
        with contextlib.suppress(TimeoutError):
            # Only the first in line tries, to spare a broker that is in trouble.
            async with asyncio.timeout(_PATIENCE), self._turn:
                while True:
                    with contextlib.suppress(BrokerError):
                        return await lease.end_if_ours(outcome)
                    await asyncio.sleep(_TRY_EVERY)
