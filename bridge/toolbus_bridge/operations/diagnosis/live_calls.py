"""Gathers the calls under way: from the bridges, from the workers, and last from the queues."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Container, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from msgspec import Struct

from toolbus.broker.inquiries import Holding, Inquiries, Live, Phase
from toolbus.broker.signals import AskBridges
from toolbus.model.audit import AuditRecord
from toolbus.model.call_ids import began_at
from toolbus.model.catalog import definition_key
from toolbus.model.envelopes import READ_BY_CALLER, Call, Link
from toolbus.model.outcomes import Hop, Outcome
from toolbus.model.policy import Policy
from toolbus.stores.ledger import Ledger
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
    by_worker: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    """The tool of each call, by worker and call id."""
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
    answered: set[str] = field(default_factory=set)
    """The bridges that did."""
    over: dict[str, Queued] = field(default_factory=dict)
    """Calls that are still stored, though they can no longer start there."""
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
    _ledger: Ledger

    def link_of(self, live: Live) -> Link:
        """With the policy that the tool has now."""
        link = Link(live.link, live.version, Policy(), {}, live.provider, live.worker)
        if tool := self._catalog.find(link):
            link.policy, link.group = self._catalog.controls.policy(tool.link), tool.link.group
        return link

    async def ask_bridges(self, question: AskBridges) -> FoundCalls:
        bridges = {self._process, *self._catalog.presence.bridges}
        heard = await self._inquiries.ask_bridges(question, bridges)
        answered = {each.sender for each in heard.statements if each.is_last}
        calls = FoundCalls(await self._broker.snapshot(), answered=answered)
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
                holdings.by_worker[statement.sender][holding.id] = statement.tool
                # A worker with a second copy only waits for the one that runs it.
                if holding.attempts or (statement.tool, holding.id) not in holdings.by_call:
                    holdings.by_call[statement.tool, holding.id] = (statement.sender, holding)
        for worker, tool in sorted(heard.silent):
            holdings.silent[tool].append(worker)
        return holdings

    async def add_holdings(self, calls: FoundCalls, call_id: str = "") -> None:
        """Also drops the calls that are over, unless a worker is still at them."""
        kinds = {(each.link, each.version, each.provider): each for each in calls.live.values()}
        calls.holdings = await self.ask_workers(map(self.link_of, kinds.values()), call_id)
        silent = {worker for workers in calls.holdings.silent.values() for worker in workers}
        calls.warnings += (f"{worker} did not answer." for worker in sorted(silent))
        for call in (each.call for each in calls.over.values()):
            held = calls.holdings.by_call.get((call.link.tool, call.id))
            if not (held and held[1].phase in (Phase.RUNNING, Phase.ASKING)):
                calls.live.pop(call.id, None)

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
                    # A link that is over may have handed the call to another.
                    is_new = call.id not in calls.live or call.id in calls.over
                    if is_new and call.method in READ_BY_CALLER:
                        await self._add_stored(calls, queued)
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
                if queued.call.id == call_id and not await self._is_over(queued.call):
                    calls.live[call_id] = live_of(queued.call, queued.ticket.sequence, in_full=True)
                    return queued
        return None

    async def has_ending(self, call: Call) -> bool:
        """Whether the ledger says that its current link has ended."""
        reading = await self._ledger.read_latest(call) if call.generation else None
        return reading is not None and isinstance(reading.record, Hop | Outcome)

    async def _is_over(self, call: Call) -> bool:
        return time.time() > call.deadline or await self.has_ending(call)

    async def _add_stored(self, calls: FoundCalls, queued: Queued) -> None:
        call = queued.call
        calls.live[call.id] = live_of(call, queued.ticket.sequence)
        calls.over.pop(call.id, None)
        # Without the ledger, the only sign of its end is that its bridge no longer has it.
        if (not call.generation and call.bridge in calls.answered) or await self._is_over(call):
            calls.over[call.id] = queued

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
