"""A row in memory for every dead letter, so that filters and counts cover them all.

A letter never changes, so each is read once. The rows are kept only while somebody asks for them.
"""

import asyncio
import contextlib
from typing import NamedTuple

import msgspec

from toolbus.concurrency.background import Background
from toolbus.concurrency.bulk_reads import in_batches
from toolbus.model.codec import FormatError
from toolbus.model.errors import BrokerError
from toolbus.stores.dead_letters import DeadLetter, DeadLetters, Place
from toolbus.stores.keys import Keys
from toolbus.stores.ledger import Ledger
from toolbus.stores.payloads import PayloadGoneError, Payloads
from toolbus_bridge.operations.letters.rows import Row, row_of

_PATIENCE = 2.0
"""After this long, an answer has the letters that have been read so far."""
_KEPT_FOR = 600.0
_AT_ONCE = 32
_MAX_FETCHED = 1 << 18
"""Arguments that are stored apart, and are larger than this, get no excerpt."""


class Listing(NamedTuple):
    rows: list[Row]
    """Newest first."""
    unread: int
    unreadable: list[str]
    """Why, for each letter that cannot be read."""


class LetterIndex:
    def __init__(
        self,
        letters: DeadLetters,
        ledger: Ledger,
        keys: Keys,
        payloads: Payloads,
        background: Background,
    ) -> None:
        self.letters = letters
        self._ledger = ledger
        self._keys = keys
        self._payloads = payloads
        self._background = background
        self._lock = asyncio.Lock()
        self._reader: asyncio.Task[BrokerError | None] | None = None
        self._release: asyncio.TimerHandle | None = None
        self._clear()

    def _clear(self, generation: str = "") -> None:
        self._generation = generation
        self._revision: object = None
        self._read: dict[str, Row | str | None] = {}
        """Every letter by its id, newest first: its row, why it cannot be read, or None as yet."""
        self._unread: list[tuple[str, Place]] = []
        """Oldest first."""

    async def listing(self) -> Listing:
        if self._release:
            self._release.cancel()
        self._release = asyncio.get_running_loop().call_later(_KEPT_FOR, self._clear)
        async with self._lock:
            await self._find_changes()
        if self._unread and (not self._reader or self._reader.done()):
            self._reader = self._background.spawn(self._read_all())
        if (reader := self._reader) and not reader.done():
            await asyncio.wait([reader], timeout=_PATIENCE)
            if reader.done() and (error := reader.result()):
                raise error
        rows = [each for each in self._read.values() if isinstance(each, Row)]
        unreadable = [each for each in self._read.values() if isinstance(each, str)]
        return Listing(rows, len(self._read) - len(rows) - len(unreadable), unreadable)

    async def find(self, call_id: str) -> DeadLetter | None:
        """It is read from the broker. A row only says where to look first."""
        row = self._read.get(call_id)
        return await self.letters.get(call_id, row.place.key if isinstance(row, Row) else "")

    async def row_of(self, letter: DeadLetter, place: Place) -> Row:
        call, params = letter.call, None
        if not call.params.key or self._payloads.size_of(call.params) <= _MAX_FETCHED:
            with contextlib.suppress(PayloadGoneError):
                params = msgspec.json.decode(await self._payloads.unpack(call.params, 0))
        generation = await self._ledger.generation()
        return row_of(letter, place, params, generation, self._keys.known_until(call))

    async def _find_changes(self) -> None:
        if (generation := await self._ledger.generation()) != self._generation:
            self._clear(generation)  # A restore puts letters in doubt.
        if (revision := await self.letters.revision()) == self._revision:
            return
        places = await self.letters.places()
        known, self._read, self._revision = self._read, {}, revision
        for call_id in sorted(places, reverse=True):  # Call ids start with their time.
            row = known.get(call_id)
            is_replaced = isinstance(row, Row) and row.place != places[call_id]
            self._read[call_id] = None if is_replaced else row
        self._unread = [(key, places[key]) for key in reversed(self._read) if not self._read[key]]

    async def _read_all(self) -> BrokerError | None:
        try:
            while batch := self._unread[-_AT_ONCE:]:
                del self._unread[-_AT_ONCE:]
                await in_batches(self._read_one, batch)
        except Exception as error:
            self._revision = None  # The next listing finds again what this batch has missed.
            if not isinstance(error, BrokerError):
                raise
            return error
        return None

    async def _read_one(self, unread: tuple[str, Place]) -> None:
        call_id, place = unread
        found: Row | str | None
        try:
            letter = await self.letters.at(place)
            found = await self.row_of(letter, place) if letter else None
        except FormatError as error:
            found = str(error)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            # A confined worker writes its own letters, and one of them must not hide the rest.
            found = "it is malformed"
        if found and call_id in self._read:
            self._read[call_id] = found
        else:
            self._read.pop(call_id, None)
