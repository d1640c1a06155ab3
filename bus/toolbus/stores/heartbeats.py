"""Sends a worker's heartbeats. What it serves travels as the difference from its roster."""

from msgspec.structs import replace

from toolbus.model import compression
from toolbus.model.catalog import Heartbeat, Roster
from toolbus.stores.catalog import Catalog

MAX_DELTA = 32
"""Beyond this many keys, a new roster is written."""


class HeartbeatSender:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._revision = 0
        self._number = 0
        self._roster: frozenset[str] | None = frozenset()
        """What the stored roster holds. None if that is in doubt."""

    async def beat(self, heartbeat: Heartbeat, serves: frozenset[str]) -> bool:
        """Returns False if the last one was gone: the broker lost it, or a bridge swept it."""
        filled = await self._filled(heartbeat, serves)
        if revision := await self._catalog.beat_after(filled, self._revision):
            self._revision = revision
            return True
        if self._number:
            self._roster = None
        self._revision = await self._catalog.beat(await self._filled(heartbeat, serves))
        return False

    async def _filled(self, heartbeat: Heartbeat, serves: frozenset[str]) -> Heartbeat:
        if self._roster is None or len(serves ^ self._roster) > MAX_DELTA:
            self._roster, self._number = None, self._number + 1
            roster = Roster(heartbeat.process, self._number, tuple(sorted(serves)), heartbeat.group)
            await self._catalog.bucket.put(roster.key, compression.encode(roster))
            self._roster = serves
        more, fewer = sorted(serves - self._roster), sorted(self._roster - serves)
        return replace(heartbeat, roster=self._number, serves=tuple(more), no_longer=tuple(fewer))
