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
    _inherited: set[str] = field(default_factory=set)
    """The subjects whose calls we follow already."""

    async def run(self) -> None:
        await every(_CHECK_EVERY, self._check, BrokerError)

    async def _check(self) -> None:
        bridges = {self._process, *self._catalog.presence.bridges}
        is_due = bridges != self._bridges or time.time() > self._looked_at + _LOOK_ANYWAY_EVERY
        if is_due and self._catalog.is_complete:
            # If two bridges both think that they are first, the second copies break no promise.
            if self._process == min(bridges):
                await self._inherit(bridges)
            self._bridges, self._looked_at = bridges, time.time()

    async def _inherit(self, bridges: set[str]) -> None:
        subjects = await self._parking.subjects_of_others(bridges)
        async for call, ticket in self._parking.calls_on(subjects - self._inherited):
            self._followers.inherit(call, ticket)
        self._inherited = subjects
