"""A worker's side of the ledger: winning a link, keeping it, and recording how it ended."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable

from toolbus.broker.connection import RETRY_PAUSE, persist
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError, FullError, Kind
from toolbus.model.outcomes import Attempt, Ending
from toolbus.stores.ledger import Claim, Ledger, Silence

_FRESH = 2.0
"""A claim confirmed this recently cannot have been taken away."""


class LedgerLostError(Exception):
    """The ledger may have lost the call's record, so nobody knows whether it has run."""


class Lease:
    """Methods return None while the link is ours to run, and otherwise its recorded ending."""

    def __init__(
        self, ledger: Ledger, call: Call, worker: str, idempotent: bool, resumable: bool = False
    ) -> None:
        self._ledger = ledger
        self._call = call
        self._worker = worker
        self._idempotent = idempotent
        self._can_take_over = idempotent or resumable
        self.token = os.urandom(6).hex()
        self._began = time.time()
        self._lock = asyncio.Lock()
        self._revision = 0
        self._own_revision = 0
        """That of our last claim. `_revision` can be that of another's record."""
        self._confirmed = 0.0
        self._ending: Ending | None = None
        self.is_awaiting_owner = False
        self.since: float | None = None
        """When this worker first won the link."""
        self.lost: list[Attempt] = []
        """The attempts of earlier owners that went silent."""
        self.follows_another = False
        """An earlier owner has handed the link back."""
        self._is_handed_back = False

    @property
    def is_fresh(self) -> bool:
        return self.since is not None and time.monotonic() - self._confirmed < _FRESH

    @property
    def _has_overslept(self) -> bool:
        """While this worker was frozen, another may have run the call, and its ending gone."""
        was_away = self._ledger.connection.connected_at > self._began
        return was_away and not self._call.has_key and time.time() > self._call.over_at

    def note_unrecorded_owner(self) -> None:
        """A call outside the ledger was delivered before, and may have run there."""
        lost = Attempt(self._call.link.tool, "", self._call.hop.entered, kind=Kind.TRANSIENT)
        lost.reason = "lost its worker"
        self.lost = self.lost or [lost]

    def hold(self) -> Awaitable[Ending | None]:
        """Claim the link, or confirm the claim."""
        return self._write(self._claim)

    async def renew(self) -> Ending | None:
        with contextlib.suppress(FullError):
            return await self.hold()
        return None

    async def hand_back(self) -> None:
        """Let the next worker take over at once, and not count this one as lost."""
        self._is_handed_back = True
        await self.renew()

    async def was_handed_back(self) -> bool:
        record, _ = await persist(lambda: self._ledger.read_latest(self._call))
        return isinstance(record, Claim) and record.is_handed_back

    async def end(self, ending: Callable[[], Ending]) -> Ending:
        """Record an ending, unless there is one. It is built late, once `lost` is known."""
        recorded = await self._write(ending)
        assert recorded is not None
        return recorded

    async def end_if_ours(self, ending: Ending) -> None:
        """One try to record an ending over our own claim. Raises BrokerError."""
        await self._ledger.write(self._call, ending, self._own_revision)

    async def await_owner(self) -> Ending | None:
        """Wait while another worker holds the link. A redelivery does not prove that it is dead."""
        self.is_awaiting_owner = True
        try:
            # Only now may we write over this revision. A wait that is cut short has won nothing.
            self._ending, self._revision = await self._outwait()
        finally:
            self.is_awaiting_owner = False
        return self._ending

    async def _outwait(self) -> tuple[Ending | None, int]:
        call, silence = self._call, Silence(self._ledger.connection)
        while True:
            record, revision = await persist(lambda: self._ledger.read(call))
            if not isinstance(record, Claim):
                return record, revision
            if record.token == self.token:
                return None, revision
            if record.is_handed_back and self._can_take_over:
                self.lost, self.follows_another = list(record.lost), True
                return None, revision
            if silence.has_lasted(record.grace, revision):
                if record.idempotent and self._can_take_over:
                    self.lost = record.lost_attempts(call)
                    return None, revision
                # Whoever wins this write, the next read finds the truth.
                with contextlib.suppress(BrokerError):
                    await self._ledger.write(call, record.abandoned(call, time.time()), revision)
            await asyncio.sleep(RETRY_PAUSE)

    def _claim(self) -> Claim:
        since = self.since or time.time()
        lost, is_over = tuple(self.lost), self._is_handed_back
        return Claim(self._worker, self.token, since, self._can_take_over, lost, is_over)

    async def _write(self, build: Callable[[], Claim | Ending]) -> Ending | None:
        async with self._lock:
            while self._ending is None:
                if await persist(lambda: self._swap(build())):
                    break
                await self.await_owner()
            return self._ending

    async def _swap(self, record: Claim | Ending) -> bool:
        began = self._call.generation
        may_have_run = began and self.since is None and not self._idempotent
        if may_have_run and (began != await self._ledger.generation() or self._has_overslept):
            raise LedgerLostError
        asked = time.monotonic()
        revision = await self._ledger.write(self._call, record, self._revision)
        if revision is None:
            return False
        self._revision, self._confirmed = revision, asked
        if isinstance(record, Claim):
            self.since, self._own_revision = record.since, revision
        else:
            self._ending = record
        return True
