"""Gathers the calls under way: from the bridges, from the workers, and last from the queues."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Container, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from msgspec import Struct

from toolbus.broker.inquiries import Holding, Inquiries, Live
from toolbus.broker.signals import AskBridges
from toolbus.model.audit import AuditRecord
from toolbus.model.catalog import definition_key
from toolbus.model.envelopes import READ_BY_CALLER, Link, began_at
from toolbus.model.policy import Policy
from toolbus.stores.queues.reader import Queued, QueueReader, QueueState
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.operations.broker_state import BrokerState, BrokerStateReader
from toolbus_bridge.operations.diagnosis.inquiries import live_of

MAX_READS = 200
"""How many calls that no bridge follows are read from the queues for one answer."""
_READS_FOR_ONE = 1000
_OUT_OF_ORDER = 0.25


@dataclass
class Holdings:
    """What the workers of some tools say that they hold."""

    by_call: dict[tuple[str, str], tuple[str, Holding]] = field(default_factory=dict)
    """The worker and its word, by tool and call id."""
    by_queue: dict[str, list[Holding]] = field(default_factory=lambda: defaultdict(list))
    free_slots: Counter[str] = field(default_factory=Counter)
    """By queue. Absent if no worker has spoken of it."""
    silent: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By tool, the workers that did not answer."""


class CallerLoad(Struct):
    """One caller's calls of a tool."""

    caller: str
    queued: int = 0
    in_progress: int = 0


@dataclass
class FoundCalls:
    snapshot: BrokerState
    live: dict[str, Live] = field(default_factory=dict)
    bridges: dict[str, str] = field(default_factory=dict)
    """Which follows each call."""
    failed: list[AuditRecord] = field(default_factory=list)
    holdings: Holdings = field(default_factory=Holdings)
    warnings: list[str] = field(default_factory=list)

    def by_caller(self) -> dict[str, list[CallerLoad]]:
        """For each tool, its callers. The one with the most calls comes first."""
        loads: dict[str, dict[str, CallerLoad]] = defaultdict(dict)
        for live in self.live.values():
            load = loads[live.link].setdefault(live.caller, CallerLoad(live.caller))
            if (live.link, live.id) in self.holdings.by_call:
                load.in_progress += 1
            else:
                load.queued += 1
        return {
            tool: sorted(callers.values(), key=lambda e: (-e.queued - e.in_progress, e.caller))
            for tool, callers in loads.items()
        }


@dataclass
class LiveCallFinder:
    _process: str
    _inquiries: Inquiries
    _queue_reader: QueueReader
    _catalog: LocalCatalog
    _broker: BrokerStateReader

    def link_of(self, live: Live) -> Link:
        """With the policy that the tool has now."""
        link = Link(live.link, live.version, Policy(), {}, live.provider, live.worker)
        if tool := self._catalog.find(link):
            link.policy, link.group = self._catalog.controls.policy(tool.link), tool.link.group
        return link

    async def ask_bridges(self, question: AskBridges) -> FoundCalls:
        bridges = {self._process, *self._catalog.presence.bridges}
        heard = await self._inquiries.ask_bridges(question, bridges)
        calls = FoundCalls(await self._broker.snapshot())
        for statement in heard.statements:
            calls.failed += statement.failed
            for live in statement.live:
                # Of a call's followers, the one that stored it knows most.
                if live.sequence or live.id not in calls.live:
                    calls.live[live.id], calls.bridges[live.id] = live, statement.sender
        calls.warnings += (f"{bridge} did not answer." for bridge, _ in sorted(heard.silent))
        return calls

    async def ask_workers(self, links: Iterable[Link], call_id: str = "") -> Holdings:
        workers: dict[str, set[str]] = defaultdict(set)
        for link in links:
            key = definition_key(link.tool, link.version, link.provider)
            workers[link.tool].update(self._catalog.presence.holders_of(link.group, key))
        heard, holdings = await self._inquiries.ask_workers(workers, call_id), Holdings()
        for statement in heard.statements:
            for slots in statement.slots:
                holdings.free_slots[slots.queue] += slots.free
            for holding in statement.holdings:
                holdings.by_queue[holding.queue].append(holding)
                # A worker with a second copy only waits for the one that runs it.
                if holding.attempts or (statement.tool, holding.id) not in holdings.by_call:
                    holdings.by_call[statement.tool, holding.id] = (statement.sender, holding)
        for worker, tool in sorted(heard.silent):
            holdings.silent[tool].append(worker)
        return holdings

    async def add_holdings(self, calls: FoundCalls, call_id: str = "") -> None:
        kinds = {(each.link, each.version, each.provider): each for each in calls.live.values()}
        calls.holdings = await self.ask_workers(map(self.link_of, kinds.values()), call_id)
        silent = {worker for workers in calls.holdings.silent.values() for worker in workers}
        calls.warnings += (f"{worker} did not answer." for worker in sorted(silent))

    async def add_unfollowed(self, calls: FoundCalls, tool: str) -> None:
        """Read what the queues hold beyond the calls of the bridges, which must all be in."""
        known: dict[str, set[int]] = defaultdict(set)
        lanes = {name: states[0].lane for name, states in calls.snapshot.queues.items()}
        counts = Counter(live.link for live in calls.live.values())
        for live in calls.live.values():
            if live.link in lanes:
                known[lanes[live.link]].add(live.sequence)
        reads = 0
        for name, states in calls.snapshot.queues.items():
            held = sum(state.queued + state.in_progress for state in states)
            if held <= counts[name] or (tool and not fnmatchcase(name, tool)):
                continue
            for state in states:
                walk = self._walk(state, state.acked + 1, MAX_READS - reads, known[state.lane])
                async for queued in walk:
                    reads, call = reads + 1, queued.call
                    if call.id not in calls.live and call.method in READ_BY_CALLER:
                        calls.live[call.id] = live_of(call, queued.ticket.sequence)
        if reads >= MAX_READS:
            calls.warnings.append(
                f"Of the calls that no bridge follows, only {MAX_READS} were read and counted."
            )

    async def find_unfollowed(self, calls: FoundCalls, call_id: str) -> Queued | None:
        """Look in each queue; in a long one, around the time that the id starts with."""
        self._broker.snapshot.expire()
        calls.snapshot, began = await self._broker.snapshot(), began_at(call_id)
        reader, states = self._queue_reader, calls.snapshot.queues.values()
        for state in (state for each in states for state in each):
            start = state.acked + 1
            if state.stored > MAX_READS:
                start = await reader.seek(state, began - _OUT_OF_ORDER)
            async for queued in self._walk(state, start, _READS_FOR_ONE):
                if queued.call.id == call_id:
                    calls.live[call_id] = live_of(queued.call, queued.ticket.sequence, in_full=True)
                    return queued
        return None

    async def _walk(
        self, state: QueueState, start: int, most: int, known: Container[int] = ()
    ) -> AsyncIterator[Queued]:
        for _ in range(most):
            while start in known:
                start += 1
            if not (queued := await self._queue_reader.first_from(state, start)):
                return
            yield queued
            start = queued.ticket.sequence + 1
