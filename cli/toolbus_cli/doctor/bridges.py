"""Asks the running bridges what they have met. That needs no room on the broker's disk."""

import time

from toolbus.broker.signals import AskBridges
from toolbus.bus import Bus
from toolbus.maintenance import inspection
from toolbus_cli.doctor.limits import SEE
from toolbus_cli.doctor.report import Area


async def check(area: Area, bus: Bus) -> list[str]:
    """Returns the bridges that answer. Raises BrokerError."""
    if not (expected := await inspection.bridges(bus.catalog.bucket.stream)):
        return []
    heard = await bus.inquiries.ask_bridges(AskBridges.for_troubles(time.time()), expected)
    for statement in heard.statements:
        for sentence in statement.troubles.limits if statement.troubles else ():
            area.add("limits", "problem", sentence, SEE)
    return sorted({each.sender for each in heard.statements})
