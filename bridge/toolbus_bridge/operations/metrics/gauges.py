"""How every tool stands now, as gauges and alerts need it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from toolbus.stores.dead_letters import DeadLetters, Extent
from toolbus.stores.disk import Shortage
from toolbus.stores.disk_usage import Usage
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.observers.stats.history import MINUTE, History
from toolbus_bridge.operations.broker_state import BrokerStateReader, ToolCondition

IN_A_ROW_WITHIN = 15 * MINUTE


class ToolGauges(NamedTuple):
    condition: ToolCondition
    workers: int
    is_callable: bool
    timeouts_in_a_row: int


class Gauges(NamedTuple):
    tools: dict[str, ToolGauges]
    dead_letters: Extent
    usage: Sequence[Usage] = ()
    shortages: Sequence[Shortage] = ()


@dataclass
class GaugeReader:
    _catalog: LocalCatalog
    _broker: BrokerStateReader
    _history: History
    _dead_letters: DeadLetters

    async def read(self) -> Gauges:
        """Raises BrokerError."""
        snapshot = await self._broker.snapshot()
        recent = (await self._history.read(IN_A_ROW_WITHIN)).summary.tools
        catalog, tools = self._catalog, {}
        is_full = any(each.name == "calls" and each.free <= 0 for each in snapshot.usage)
        for name in sorted({each.link.tool for each in catalog.known}):
            offered, listed = catalog.offered_as(name), catalog.index.tool(name)
            condition = snapshot.of(name, [each.link for each in offered])
            workers = {worker for each in offered for worker in catalog.workers_of(each)}
            runs = listed and listed.stage.runs and catalog.is_live(listed.link)
            is_paused = listed and catalog.is_paused(listed.link)
            has_no_room = is_full or condition.shortage
            # With no heartbeats coming in, no tool is known to have a worker.
            is_shut = condition.is_open or is_paused or has_no_room or not catalog.is_current
            in_a_row = recent[name].timeouts_in_a_row if name in recent else 0
            tools[name] = ToolGauges(condition, len(workers), bool(runs and not is_shut), in_a_row)
        return Gauges(tools, await self._dead_letters.extent(), snapshot.usage, snapshot.shortages)
