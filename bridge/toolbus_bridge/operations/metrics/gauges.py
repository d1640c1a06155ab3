"""How every tool stands now, as gauges and alerts need it."""

from typing import NamedTuple

from toolbus.stores.dead_letters import Extent
from toolbus_bridge.app import Bridge
from toolbus_bridge.observers.stats.history import MINUTE
from toolbus_bridge.operations.broker_state import ToolCondition

IN_A_ROW_WITHIN = 15 * MINUTE


class ToolGauges(NamedTuple):
    condition: ToolCondition
    workers: int
    is_callable: bool
    timeouts_in_a_row: int


class Gauges(NamedTuple):
    tools: dict[str, ToolGauges]
    dead_letters: Extent


async def read_gauges(bridge: Bridge) -> Gauges:
    """Raises BrokerError."""
    snapshot = await bridge.conditions.snapshot()
    recent = (await bridge.recorder.history.read(IN_A_ROW_WITHIN)).summary.tools
    directory, tools = bridge.directory, {}
    for name in sorted({each.link.tool for each in directory.known}):
        offered = directory.offered_as(name)
        condition = snapshot.of(name, [each.link for each in offered])
        workers = {worker for each in offered for worker in directory.workers_of(each)}
        listed = directory.index.tool(name)
        runs = bool(listed and listed.stage.runs and directory.is_live(listed.link))
        runs = runs and not bridge.bus.controls.is_paused(name)
        in_a_row = recent[name].timeouts_in_a_row if name in recent else 0
        tools[name] = ToolGauges(condition, len(workers), runs and not condition.is_open, in_a_row)
    return Gauges(tools, await bridge.bus.dead_letters.extent())
