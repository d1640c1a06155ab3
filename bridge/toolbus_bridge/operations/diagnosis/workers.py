"""The workers that are alive, as operators see them, each with the calls that it holds."""

from collections import defaultdict
from dataclasses import dataclass

from msgspec import Struct

from toolbus.model.envelopes import Link
from toolbus.model.errors import BrokerError
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.operations.broker_state import BrokerStateReader
from toolbus_bridge.operations.diagnosis.live_calls import Holdings, LiveCallFinder

_MOST_CALLS = 10
_IDLE_QUESTIONS = 200


class HeldCall(Struct):
    id: str
    tool: str


class WorkerView(Struct, kw_only=True):
    id: str
    state: str
    """`starting`, `serving` or `draining`."""
    weight: float
    group: str | None
    tools: list[str]
    holds: int | None
    """How many calls it runs, or keeps for a turn or a retry. Null if it did not answer."""
    calls: list[HeldCall]
    """The oldest ten of those."""
    problems: list[str]
    warnings: list[str]


class WorkerList(Struct, kw_only=True):
    """The workers that are alive."""

    workers: list[WorkerView]


@dataclass
class WorkerInspector:
    _catalog: LocalCatalog
    _broker: BrokerStateReader
    _finder: LiveCallFinder

    async def all(self) -> WorkerList:
        catalog, served = self._catalog, defaultdict[str, list[Link]](list)
        beats = sorted((*catalog.workers, *catalog.presence.draining), key=lambda e: e.process)
        for tool in catalog.known:
            for worker in catalog.presence.holders_of(tool.link.group, tool.definition.key):
                served[worker].append(tool.link)
        try:
            holdings = await self._ask(served)
            silent = {worker for each in holdings.silent.values() for worker in each}
        except BrokerError:
            holdings, silent = Holdings(), {beat.process for beat in beats}
        workers = []
        for beat in beats:
            held = sorted(holdings.by_worker[beat.process].items())
            view = WorkerView(
                id=beat.process,
                state="draining" if beat.leaving else "starting" if beat.starting else "serving",
                weight=beat.weight,
                group=beat.group or None,
                tools=sorted({link.tool for link in served[beat.process]}),
                holds=None if beat.process in silent else len(held),
                calls=[HeldCall(*each) for each in held[:_MOST_CALLS]],
                problems=list(beat.problems),
                warnings=list(beat.warnings),
            )
            workers.append(view)
        return WorkerList(workers=workers)

    async def _ask(self, served: dict[str, list[Link]]) -> Holdings:
        """Each tool takes a question. Of very many, only the busy and a few more are asked."""
        each = max(1, _IDLE_QUESTIONS // max(1, len(served)))
        busy = (await self._broker.snapshot()).queues
        return await self._finder.ask_workers(
            link
            for links in served.values()
            for number, link in enumerate(links)
            if number < each or link.tool in busy
        )
