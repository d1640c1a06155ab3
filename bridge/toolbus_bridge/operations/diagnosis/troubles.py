"""Tells any bridge what troubles this one, and asks them all. Nothing is stored for that."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from toolbus.broker.connection import Connection
from toolbus.broker.inquiries import Inquiries, Statement
from toolbus.broker.signals import AskBridges
from toolbus.concurrency.bulk_reads import SharedRead
from toolbus.model.troubles import Setbacks, Troubles
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.observers.setbacks import RecentSetbacks
from toolbus_bridge.operations.broker_state import FRESH_FOR

_LONGEST_PROBLEM = 1000


@dataclass
class FleetTroubles:
    by_bridge: dict[str, Troubles]
    silent: list[str] = field(default_factory=list)
    older: list[str] = field(default_factory=list)
    """Bridges of a release that does not tell."""

    def __post_init__(self) -> None:
        self.refused = _summed(e for each in self.by_bridge.values() for e in each.refused)
        self.failed = _summed(e for each in self.by_bridge.values() for e in each.failed)


class TroubleExchange:
    def __init__(
        self,
        process: str,
        connection: Connection,
        inquiries: Inquiries,
        catalog: LocalCatalog,
        setbacks: RecentSetbacks,
    ) -> None:
        self._process = process
        self._connection = connection
        self._inquiries = inquiries
        self._catalog = catalog
        self._setbacks = setbacks
        self.sources: list[Callable[[], str]] = []
        """Each gives a problem of this process that stands now, or nothing."""
        self._others = SharedRead(self._ask, FRESH_FOR)

    @property
    def own(self) -> dict[str, Troubles]:
        met = self._connection.problems.current
        problems = [said for said, limit in met.items() if not limit]
        problems += (said[:_LONGEST_PROBLEM] for source in self.sources if (said := source()))
        limits = [said for said, limit in met.items() if limit]
        setbacks, is_blind = self._setbacks, not self._catalog.is_current
        told = Troubles(setbacks.refused, setbacks.failed, limits, problems, is_blind)
        return {self._process: told}

    async def of_all(self) -> FleetTroubles:
        """Raises BrokerError."""
        others = await self._others()
        return FleetTroubles(others.by_bridge | self.own, others.silent, others.older)

    def answer(self, question: AskBridges) -> None:
        """This is a first part of the bridge's answer, so it must hear the question first."""
        if question.wants_troubles:
            part = Statement(question.inquiry, self._process, is_last=False)
            part.troubles = self.own[self._process]
            self._connection.background.spawn(self._inquiries.answer(question.asker, part))

    async def _ask(self) -> FleetTroubles:
        bridges = {self._process, *self._catalog.presence.bridges}
        heard = await self._inquiries.ask_bridges(AskBridges.for_troubles(time.time()), bridges)
        told = {each.sender: each.troubles for each in heard.statements if each.troubles}
        older = {each.sender for each in heard.statements} - told.keys()
        return FleetTroubles(told, sorted(bridge for bridge, _ in heard.silent), sorted(older))


def _summed(setbacks: Iterable[Setbacks]) -> dict[str, Setbacks]:
    """By tool, with the reason of the latest."""
    sums: dict[str, Setbacks] = {}
    for each in sorted(setbacks, key=lambda each: -each.age):
        earlier = sums[each.tool].count if each.tool in sums else 0
        sums[each.tool] = replace(each, count=earlier + each.count)
    return sums
