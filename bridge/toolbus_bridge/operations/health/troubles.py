"""Tells any bridge what troubles this one, and asks them all. Nothing is stored for that."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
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
    asked_at: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self.refused = _summed(e for each in self.by_bridge.values() for e in each.refused)
        self.missed = _summed(e for each in self.by_bridge.values() for e in each.missed)
        self.failed = _summed(self._failed_since_answered())

    def _failed_since_answered(self) -> Iterator[Setbacks]:
        """An answer on any bridge ends a tool's run of failures."""
        for told in self.by_bridge.values():
            # A bridge's own answers have ended its runs already.
            others = [each.answered for each in self.by_bridge.values() if each is not told]
            for run in told.failed:
                answered = min((each.get(run.tool, math.inf) for each in others), default=math.inf)
                if answered == math.inf:
                    yield run
                elif since := sum(age < answered for age in run.ages):
                    yield replace(run, count=since)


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
        self.idle_hooks: Callable[[], Iterable[str]] = tuple
        self._others = SharedRead(self._ask, FRESH_FOR)

    @property
    def own(self) -> dict[str, Troubles]:
        met = self._connection.problems.current
        problems = [said for said, limit in met.items() if not limit]
        problems += (said[:_LONGEST_PROBLEM] for source in self.sources if (said := source()))
        limits = [said for said, limit in met.items() if limit]
        setbacks, is_blind = self._setbacks, not self._catalog.is_current
        told = Troubles(setbacks.refused, setbacks.failed, limits, problems, is_blind)
        told.missed, told.answered = setbacks.missed, setbacks.answered
        told.idle_hooks = [said[:_LONGEST_PROBLEM] for said in self.idle_hooks()]
        return {self._process: told}

    async def of_all(self) -> FleetTroubles:
        """Raises BrokerError."""
        others = await self._others()
        since = time.monotonic() - others.asked_at
        told = {bridge: _aged(each, since) for bridge, each in others.by_bridge.items()}
        return FleetTroubles(told | self.own, others.silent, others.older)

    def answer(self, question: AskBridges) -> None:
        """This is a first part of the bridge's answer, so it must hear the question first."""
        if question.wants_troubles:
            part = Statement(question.inquiry, self._process, is_last=False)
            part.troubles = self.own[self._process]
            self._connection.background.spawn(self._inquiries.answer(question.asker, part))

    async def _ask(self) -> FleetTroubles:
        bridges, now = {self._process, *self._catalog.presence.bridges}, time.monotonic()
        heard = await self._inquiries.ask_bridges(AskBridges.for_troubles(time.time()), bridges)
        told = {each.sender: each.troubles for each in heard.statements if each.troubles}
        older = {each.sender for each in heard.statements} - told.keys()
        silent = sorted(bridge for bridge, _ in heard.silent)
        return FleetTroubles(told, silent, sorted(older), now)


def _aged(told: Troubles, by: float) -> Troubles:
    """Failures and answers can be put in order only if their ages are of the same moment."""
    failed = [replace(e, age=e.age + by, ages=[age + by for age in e.ages]) for e in told.failed]
    answered = {tool: age + by for tool, age in told.answered.items()}
    return replace(told, failed=failed, answered=answered)


def _summed(setbacks: Iterable[Setbacks]) -> dict[str, Setbacks]:
    """By tool, with the reason of the latest."""
    sums: dict[str, Setbacks] = {}
    for each in sorted(setbacks, key=lambda each: -each.age):
        earlier = sums[each.tool].count if each.tool in sums else 0
        sums[each.tool] = replace(each, count=earlier + each.count)
    return sums
