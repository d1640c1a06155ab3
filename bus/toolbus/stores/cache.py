"""Results of read-only tools, which are kept among the keys for as long as those have room.

Equal calls share one record. It is written before their tool runs, and the run's result goes only
into that same record. So removing the records empties the cache, and no run that was under way can
fill it again.
"""

import time
from collections.abc import Callable

import msgspec

from toolbus.broker.bucket import Bucket
from toolbus.model import codec
from toolbus.model.codec import Codec, Record
from toolbus.model.fingerprints import fingerprint
from toolbus.model.names import token
from toolbus.model.payload import NO_JSON
from toolbus.stores.disk import Disk
from toolbus.stores.disk_usage import Party

_ADDS_UNTIL, _GIVES_WAY_AT = 0.4, 0.5
"""Of a store's budget. Both are below where it warns, and well below where it refuses anybody."""
_RECORD = 400
"""About what a record takes without a result."""


class CacheEntry(Record):
    """A result, or else how far the runs have got that are to give one."""

    origin: str
    """The call for which the record was made. One that is made after an emptying has another."""
    expires: float
    result: msgspec.Raw = NO_JSON
    ended: float = 0.0
    """When the run ended that gave the result."""
    leader: str = ""
    """The call that equal ones wait for. Its bridge renews `expires`."""
    holds_up: str = ""
    """The leader's caller, while the leader has not been sent for want of that one's turn."""
    displaced: tuple[str, ...] = ()
    """Callers who have lost the lead that way. They do not take it back, or none would keep it."""
    misses: int = 0
    """How many runs have lately given nothing that could be kept."""

    @property
    def is_current(self) -> bool:
        return time.time() < self.expires

    @property
    def has_result(self) -> bool:
        return bool(self.ended) and self.is_current


entry_codec: Codec[CacheEntry] = Codec(CacheEntry)


class Cache:
    """Methods raise BrokerError, and those that read FormatError."""

    def __init__(self, keys: Bucket, disk: Disk) -> None:
        self._bucket = keys
        self._disk = disk
        self._blind = keys.stream.cipher.blind
        self._has_given_way = False

    def name(self, tool: str, facts: object) -> str:
        return f"cache.{token(tool)}.{self._blind(fingerprint(facts))}"

    async def read(self, name: str) -> tuple[CacheEntry | None, int]:
        return await self._bucket.read_latest(name, entry_codec)

    async def write(self, name: str, entry: CacheEntry, revision: int) -> int | None:
        """Replace the record at `revision` (0: none). None means that someone else was first."""
        return await self._bucket.swap(name, codec.encode(entry), revision)

    async def change(
        self, name: str, origin: str, change: Callable[[CacheEntry], CacheEntry | None]
    ) -> None:
        """Change a record, unless it has been removed, or has got a result from another run."""

        def changed(data: bytes | None) -> CacheEntry | None:
            entry = entry_codec.decode(data) if data else None
            is_open = entry and entry.origin == origin and not entry.has_result
            return change(entry) if entry and is_open else None

        await self._bucket.update(name, changed)

    async def empty(self, tool: str | None = None) -> None:
        await self._bucket.remove(f"cache.{token(tool) if tool else '*'}.*")

    async def note_change(self, provider: str, caller: str) -> None:
        """The caller's state in a mounted server may be another from now on."""
        await self._bucket.put(self._change_name(provider, caller), codec.encode(time.time()))

    async def last_change(self, provider: str, caller: str) -> int:
        """A number that differs after each. The bucket keeps it for longer than any result."""
        stored = await self._bucket.get_latest(self._change_name(provider, caller))
        return stored.sequence if stored else 0

    def take_room(self, party: Party, size: int = 0, store: str = "keys") -> bool:
        """Count a record with this many bytes of result, if the store has room to spare."""
        if fits := self._is_within(_ADDS_UNTIL, store, _RECORD + size):
            self._disk.add(store, _RECORD + size, party)
        return fits

    async def give_way(self) -> None:
        """Empty the cache if calls may soon need its room. It asks the broker nothing otherwise."""
        if self._is_within(_ADDS_UNTIL, "keys"):
            self._has_given_way = False
        elif not (self._has_given_way or self._is_within(_GIVES_WAY_AT, "keys")):
            await self.empty()
            self._has_given_way = True
            await self._disk.read()

    def _is_within(self, part: float, store: str, more: int = 0) -> bool:
        usage = self._disk.usage[store]
        free = min(usage.free, usage.budget - usage.used)
        return free - more >= (1 - part) * usage.budget

    def _change_name(self, provider: str, caller: str) -> str:
        return f"changed.{self._blind(fingerprint([provider, caller]))}"
