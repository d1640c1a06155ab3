"""The audit stream. Each of its messages is a batch of entries from one bridge."""

import asyncio
import re
from collections.abc import AsyncIterator

import msgspec

from toolbus.broker.cipher import Cipher
from toolbus.broker.connection import Connection
from toolbus.broker.limits import OF_STORAGE, LimitError
from toolbus.broker.stream import NANOSECONDS, Stored, Stream
from toolbus.broker.subjects import Subjects
from toolbus.config import values
from toolbus.config.config_file import Config
from toolbus.model import codec
from toolbus.model.audit import AuditRecord
from toolbus.model.codec import Codec, FormatError
from toolbus.model.errors import SetupError
from toolbus.stores.budgets import reservation_of

KEEP = 30 * 24 * 3600.0
_UNLIMITED = -1
_MAX_BATCH = 64 * 1024
_entries: Codec[list[AuditRecord]] = Codec(list[AuditRecord])


def _size(value: object) -> int:
    if value == "unlimited":
        return _UNLIMITED
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([MGT])(i?)B", str(value), re.IGNORECASE)
    if match:
        unit = (1024 if match[3] else 1000) ** ("MGT".index(match[2].upper()) + 2)
        if 10**6 <= (size := int(float(match[1]) * unit)) <= 1 << 50:
            return size
    raise ValueError('"unlimited" or a size such as "500MB" or "20GiB", from 1MB to 1024TiB')


def _keep(value: object) -> float:
    # Whoever writes 90 means days, and 90 seconds would erase the log.
    if str(value).strip()[-1:].isalpha() and 1 <= values.seconds(value) <= values.seconds("3650d"):
        return values.seconds(value)
    raise ValueError('a duration with its unit, such as "90d", from 1s to 3650d')


KEYS: dict[str, values.Reader] = {"keep": _keep, "max_size": _size}


def _retention(keep: float | None = None, max_size: int | None = None) -> dict[str, object]:
    """The stream's settings for those of ours that are given."""
    settings: dict[str, object] = {}
    if max_size is not None:
        settings |= {"max_bytes": max_size, "discard": "old"}
    if keep is not None:
        settings["max_age"] = int(keep * NANOSECONDS)
        settings["duplicate_window"] = int(min(keep, 60) * NANOSECONDS)
    return settings


class AuditLog:
    AT_ONCE = 16
    """How many batches are fetched together."""

    def __init__(
        self, connection: Connection, subjects: Subjects, config: Config, cipher: Cipher
    ) -> None:
        self._connection = connection
        name, self._subject = subjects.store("audit"), subjects.audit()
        given = _retention(**config.section("audit", KEYS))
        given |= {"subjects": [self._subject], "num_replicas": config.bus().replicas}
        # No size by default: a broker would reserve all of it, and evict beyond it.
        reservation = reservation_of(subjects, "audit")
        self.stream = Stream(connection, name, _retention(KEEP) | given, cipher, reservation)
        self._given = given
        self._size_set_in = config.path if given.get("max_bytes", _UNLIMITED) != _UNLIMITED else ""

    async def provision(self, update: bool) -> None:
        """Only retention that a file sets is applied, so a bare file deletes nothing."""
        try:
            await self.stream.ensure(update=False)
            if update:
                await self.stream.update(self._given)
        except LimitError as error:
            if not self._size_set_in or error.limit not in OF_STORAGE:
                raise
            problem = f"{self._size_set_in}, [audit]: the broker has no room for max_size."
            raise SetupError(f"{problem} Lower it, or raise its {error.limit}.") from None

    @property
    def batch_size(self) -> int:
        """The most bytes of entries in one batch."""
        return min(_MAX_BATCH, self._connection.max_size // 2)

    async def append(self, entries: list[bytes], batch_id: str) -> None:
        """Store encoded entries. The broker ignores a prompt repeat of the same `batch_id`."""
        data = codec.encode(msgspec.Raw(b"[%b]" % b",".join(entries)))
        await self.stream.append(self._subject, data, {"Nats-Msg-Id": batch_id})

    async def sequences(self) -> range:
        """The sequence numbers of the batches that are kept."""
        return await self.stream.sequences()

    async def batches(self, sequences: range) -> AsyncIterator[tuple[int, Stored | None]]:
        """Still sealed, since a batch has its time even when its key is gone."""
        for first in range(0, len(sequences), self.AT_ONCE):
            some = sequences[first : first + self.AT_ONCE]
            fetched = await asyncio.gather(*(self.stream.get_sealed(seq=each) for each in some))
            for pair in zip(some, fetched, strict=True):
                yield pair

    async def seek(self, moment: float, within: range) -> int:
        """The sequence number from which batches were stored at `moment` or later."""
        low, high = within.start, within.stop
        while low < high:
            middle = (low + high) // 2
            batch = await self.stream.get_sealed(seq=middle, next_by_subj=self._subject)
            if batch and batch.written < moment:
                low = middle + 1
            else:
                high = middle
        return low

    def entries(self, batch: Stored) -> list[AuditRecord]:
        """A batch that cannot be read gives one entry that says so."""
        try:
            return _entries.decode(self.stream.cipher.open(batch.data, self._subject))
        except FormatError as error:
            message = f"This bridge cannot read a batch of records: {str(error)[:200]}"
            return [AuditRecord(batch.written, "unreadable", message=message)]
