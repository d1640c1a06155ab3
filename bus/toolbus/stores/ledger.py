"""The ledger: one record for each link of a call, which decides who runs it and how it ended.

A record is absent, a claim, or an ending. It changes only by compare-and-swap, an ending never
changes but to give up its result, and no record is deleted while its call could still be delivered.
"""

import contextlib
import secrets
import time
from collections.abc import Awaitable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from toolbus.broker.bucket import Bucket
from toolbus.broker.connection import LINK_CHECKED_EVERY, Connection
from toolbus.broker.limits import LimitError
from toolbus.model import codec
from toolbus.model.codec import Codec, Record
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError, Kind
from toolbus.model.evidence_scope import withheld
from toolbus.model.names import group_token
from toolbus.model.outcomes import Attempt, Ending, Failure, Hop, Outcome
from toolbus.model.payload import Payload

OWNER_GRACE = 12.0
"""Long enough for a worker to notice a frozen server and reconnect to another."""
RECONNECT_GRACE = 4.0
GENERATION = "generation"
SMALL = 1024
"""A result or arguments of up to this many bytes are not worth a write to be rid of."""
_DROPPED = Payload(key="dropped")
"""Stands for a result that is no longer kept. Every release reads it as one that has expired."""
_LAST_READ = 10.0
"""How long a bridge that has set out to read a result may take."""
_CLOCKS_MAY_DIFFER = 300.0


class Claim(Record, tag="claim"):
    """A worker's word that it runs the link. It writes this again every second."""

    worker: str
    token: str
    """Lets a worker recognise a write of its own that the broker did not confirm."""
    since: float
    idempotent: bool
    """Another worker may take over. That also holds for a resumable link."""
    lost: tuple[Attempt, ...] = ()
    """The attempts of earlier owners that went silent."""
    is_handed_back: bool = False
    """Its worker is stopping, and has left the link to the next."""

    @property
    def grace(self) -> float:
        """How long its owner may be silent."""
        return 3.0 if self.idempotent else OWNER_GRACE

    def is_held_with(self, token: str) -> bool:
        return self.token == token and not self.is_handed_back

    def lost_attempts(self, call: Call) -> list[Attempt]:
        kind = Kind.TRANSIENT if self.idempotent else Kind.OUTCOME_UNKNOWN
        last = Attempt(call.link.tool, self.worker, self.since, kind=kind, reason="lost its worker")
        return [*self.lost, last]

    def abandoned(self, call: Call, now: float) -> Outcome:
        """The outcome of a link that must not start again."""
        reason = "lost its worker while it ran"
        failure = Failure(call.link.tool, Kind.OUTCOME_UNKNOWN, reason, safe=False)
        return call.given_up(failure, self.lost_attempts(call), now)


class Reading(NamedTuple):
    record: Claim | Ending | None
    revision: int


class Keep(msgspec.Struct, array_like=True):
    """Until when an ending is needed, if its call has no key and has not become a task."""

    bridge: str
    """The one that follows the call."""
    result: int
    ending: int


class Entry(Record):
    """A record as it is stored. Only the sweep reads `keep`, so it stands beside the record."""

    format: int
    record: Claim | Ending
    keep: Keep | None = None

    def without_result(self) -> "Entry":
        assert isinstance(self.record, Outcome)
        return replace(self, record=replace(self.record, answer=_DROPPED))


def _entry(call: Call, record: Claim | Ending) -> Entry:
    if not isinstance(record, Claim):
        record = withheld(record, call)
    if isinstance(record, Claim) or call.has_key:
        return Entry(codec.FORMAT, record)
    ended = record.ended if isinstance(record, Outcome) else 0.0
    # A bridge that has missed the notice reads the ledger until the deadline.
    result = max(call.deadline, ended + call.repeat_window) + _LAST_READ
    keep = Keep(call.bridge, int(result), int(call.over_at + _CLOCKS_MAY_DIFFER))
    return Entry(codec.FORMAT, record, keep)


_records: Codec[Claim | Ending] = Codec(Claim | Ending)
_generations: Codec[str] = Codec(str)


class Ledger:
    def __init__(self, connection: Connection, records: Bucket, lasting: Bucket) -> None:
        self.connection = connection
        self.bucket = records
        self._lasting = lasting
        self._generation = (-1, "")
        self._read_at = 0.0

    async def read(self, call: Call) -> Reading:
        """The record of the call's current link. On a cluster it may be stale."""
        return Reading(*await self.bucket.read(_key(call), _records))

    async def read_latest(self, call: Call) -> Reading:
        return Reading(*await self.bucket.read_latest(_key(call), _records))

    async def outcome(self, call: Call) -> Outcome | None:
        """The call's outcome, following hand-overs."""
        while isinstance(record := (await self.read_latest(call)).record, Hop):
            call = call.at(record)
        return record if isinstance(record, Outcome) else None

    def write(self, call: Call, record: Claim | Ending, revision: int) -> Awaitable[int | None]:
        """Replace the record at `revision` (0: none). None means that someone else was first."""
        return self._store(call, _entry(call, record), revision)

    async def drop_result(self, call: Call, outcome: Outcome) -> None:
        """Keep only the ending. `outcome` must be the one with which the current link ended."""
        await self._store(call, _entry(call, outcome).without_result(), None)

    async def put_back(self, call: Call, outcome: Outcome) -> None:
        """Undo `drop_result`."""
        await self._store(call, _entry(call, outcome), None)

    async def _store(self, call: Call, entry: Entry, revision: int | None) -> int | None:
        key, data = _key(call), msgspec.json.encode(entry)
        try:
            if revision is None:
                return await self.bucket.put(key, data)
            return await self.bucket.swap(key, data, revision)
        except LimitError as error:
            if revision != 0 and error.limit == "max_file":
                await self._keep_claimed(call, entry.record)
            raise

    async def _keep_claimed(self, call: Call, refused: Claim | Ending) -> None:
        """On a full account, 2.9 replaces a record and then deletes the new one too.

        With no record the link could start again. A claim without names fits where one has been.
        """
        bare = Claim("", "", int(time.time()), idempotent=False)
        claim = refused if isinstance(refused, Claim) else bare
        with contextlib.suppress(BrokerError):
            await self.bucket.swap(_key(call), codec.encode(claim), 0)

    async def generation(self) -> str:
        """A token that changes when the broker loses its data, and with it every claim."""
        epoch = self.connection.epoch
        # A hub can come back empty between two looks at it, as while this process is frozen.
        is_stale = self.connection.domain and time.monotonic() > self._read_at + LINK_CHECKED_EVERY
        if self._generation[0] != epoch or is_stale:
            asked = time.monotonic()
            if not (stored := await self._lasting.get(GENERATION)):
                raise BrokerError("the broker is not set up yet")
            self._generation = (epoch, _generations.decode(stored.data))
            self._read_at = asked
        return self._generation[1]

    async def ensure_generation(self) -> None:
        if not await self._lasting.get(GENERATION):
            await self._lasting.swap(GENERATION, codec.encode(secrets.token_hex(6)), 0)

    async def begin_generation(self) -> None:
        """After a restore, which brings back only the claims that were made before the backup."""
        await self._lasting.put(GENERATION, codec.encode(secrets.token_hex(6)))


def _key(call: Call) -> str:
    return f"{group_token(group)}.{call.key}" if (group := call.link.group) else call.key


class Silence:
    """For how long a record has not changed, counting only time in which it could have."""

    _LONGEST_GAP = 2.5

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._revision = self._epoch = -1
        self._last_look = self._total = self._unbroken = 0.0

    def has_lasted(self, seconds: float, revision: int) -> bool:
        """Call this after each successful read.

        An outage, or a freeze of this process, stops the count. After one, the owner also gets
        time to come back, however long it has been silent before. The owner of a write gets that
        time also after the catalog's election, without which it cannot leave a cut-off node.
        """
        now, epoch = time.monotonic(), self._connection.epoch
        gap = now - self._last_look
        if revision != self._revision:
            self._total = self._unbroken = 0.0
        elif epoch == self._epoch and gap < self._LONGEST_GAP:
            self._total, self._unbroken = self._total + gap, self._unbroken + gap
        else:
            self._unbroken = 0.0
        if seconds >= OWNER_GRACE and self._connection.quorum.holds_heartbeats_back:
            self._unbroken = 0.0
        self._revision, self._epoch, self._last_look = revision, epoch, now
        return self._total >= seconds and self._unbroken >= min(seconds, RECONNECT_GRACE)
