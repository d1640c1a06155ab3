"""How pins change: at first sight, and when an operator accepts a change or removes a pin."""

import asyncio
import logging
import time
from collections.abc import Callable

from toolbus.model.errors import BrokerError
from toolbus_bridge.catalog import pin_store
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.catalog.pin_store import Accepted, Pin
from toolbus_bridge.catalog.scan import scan_daily
from toolbus_bridge.observers.audit.auditor import Auditor

log = logging.getLogger(__name__)


class Pins:
    def __init__(self, process: str, catalog: LocalCatalog, auditor: Auditor) -> None:
        self._process = process
        self._catalog = catalog
        self._auditor = auditor
        self._recorded: set[tuple[str, str]] = set()
        self.stored = catalog.pins

    async def run(self) -> None:
        """Runs for as long as the bridge does."""
        async with asyncio.TaskGroup() as group:
            group.create_task(scan_daily(self._catalog))
            await self._follow()

    def offered(self, name: str) -> list[CatalogEntry]:
        """The sound definitions that workers offer under a name, by rising version."""
        sound = (each for each in self._catalog.offered_as(name) if not each.damage)
        return sorted(sound, key=lambda each: each.version)

    def changes(self, name: str) -> list[CatalogEntry]:
        """Those that wait for an operator, one for each checksum."""
        pin = self.stored.get(name)
        waiting = (each for each in self.offered(name) if pin and not pin.accepts(each))
        return list({each.link.checksum: each for each in waiting}.values())

    async def accept(self, tool: CatalogEntry, by: str) -> None:
        name = tool.link.tool
        await self._change(name, lambda pin: self._adding(pin or Pin(), tool, by))
        await self._catalog.catch_up(lambda: (self.stored.get(name) or Pin()).accepts(tool))

    async def remove(self, name: str) -> None:
        before = self.stored.get(name)
        await self._change(name, lambda _: Pin(is_removed=True))
        await self._catalog.catch_up(lambda: self.stored.get(name) is not before)

    async def _follow(self) -> None:
        catalog = self._catalog
        while True:
            catalog.reindexed.clear()
            try:
                await asyncio.gather(*map(self._pin_at_first_sight, catalog.unpinned))
                await self._record_withheld()
            except BrokerError:
                await asyncio.sleep(1)
            else:
                await catalog.reindexed.wait()

    async def _pin_at_first_sight(self, name: str) -> None:
        first = Pin()
        for tool in self.offered(name):
            first = self._adding(first, tool, by="")
        # Of several bridges one wins, and the others learn from the watch what it saw.
        if first.accepted and await self._change(name, lambda pin: None if pin else first):
            for each in first.accepted:
                log.info("Pinned %s %s at first sight: %s.", name, each.version, each.checksum)

    async def _record_withheld(self) -> None:
        """Write to the audit log what this bridge has begun to withhold."""
        catalog = self._catalog
        withheld = {
            (tool.definition.key, tool.link.checksum): (tool.link, why)
            for tool, why in catalog.index.withheld.items()
            if tool.link.tool not in catalog.unpinned
        }
        self._recorded &= withheld.keys()
        for seen in withheld.keys() - self._recorded:
            link, why = withheld[seen]
            details = {"tool": link.tool, "version": link.version, "checksum": link.checksum}
            await self._auditor.act(self._process, "withhold", details | {"reason": why})
            self._recorded.add(seen)

    def _adding(self, pin: Pin, tool: CatalogEntry, by: str) -> Pin:
        link = tool.link
        accepted = Accepted(link.version, link.checksum, tool.definition.listing, time.time(), by)
        return pin.plus(accepted, {each.link.checksum for each in self.offered(link.tool)})

    async def _change(self, name: str, change: Callable[[Pin | None], Pin | None]) -> Pin | None:
        """Store what `change` makes of the stored pin, unless that is None."""
        return await self._catalog.bucket.update(
            pin_store.key_of(name),
            lambda data: change(None if data is None else pin_store.read(data)),
        )
