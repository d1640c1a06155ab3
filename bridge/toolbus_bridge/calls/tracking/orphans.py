"""Go on with the calls that a bridge had parked when it died. No worker pulls those."""

import time
from dataclasses import dataclass, field

from toolbus.concurrency.background import every
from toolbus.model.errors import BrokerError
from toolbus.stores.queues.parking import Parking
from toolbus_bridge.calls.tracking.followers import Followers
from toolbus_bridge.catalog.local_catalog import LocalCatalog

_CHECK_EVERY = 0.5
_LOOK_ANYWAY_EVERY = 20.0


@dataclass
class Orphans:
    _process: str
    _parking: Parking
    _catalog: LocalCatalog
    _followers: Followers
    _bridges: set[str] = field(default_factory=set)
    _looked_at: float = 0.0
    _found: dict[str, int] = field(default_factory=dict)
    """How many calls each orphaned subject held at the last look."""
    _inherited: set[str] = field(default_factory=set)
    """The subjects whose calls we follow already."""

    async def run(self) -> None:
        await every(_CHECK_EVERY, self._check, BrokerError)

    async def _check(self) -> None:
        if not self._catalog.is_complete:
            return
        bridges = {self._process, *self._catalog.presence.bridges}
        is_first = self._process == min(bridges)
        if has_changed := bridges != self._bridges:
            self._inherited.clear()  # A bridge that has come back may park more.
        if (is_first and has_changed) or time.time() > self._looked_at + _LOOK_ANYWAY_EVERY:
            await self._inherit(bridges, is_first)
        self._bridges = bridges

    async def _inherit(self, bridges: set[str], is_first: bool) -> None:
        """The first bridge takes all, and the others what it leaves lying. Copies are harmless."""
        found = await self._parking.subjects_of_others(bridges)
        ours = {each for each, count in found.items() if is_first or self._found.get(each) == count}
        async for call, ticket in self._parking.calls_on(ours - self._inherited):
            self._followers.inherit(call, ticket)
        self._inherited = (self._inherited | ours) & found.keys()
        self._found, self._looked_at = found, time.time()
