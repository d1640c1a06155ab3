"""Clears the calls that are over out of the queues from which no worker pulls.

A worker does that as it goes. Without one they would count as queued until one returned.
"""

import time
from dataclasses import dataclass, field

from toolbus.broker.signals import AskBridges
from toolbus.concurrency.background import every
from toolbus.concurrency.bulk_reads import in_batches
from toolbus.model.errors import BrokerError
from toolbus.stores.queues.queue import Queue
from toolbus.stores.queues.reader import Queued
from toolbus_bridge.calls.tracking.followers import Followers
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.operations.broker_state import BrokerStateReader
from toolbus_bridge.operations.diagnosis.live_calls import LiveCallFinder

_LOOK_EVERY = 2.0


@dataclass
class Leftovers:
    _process: str
    _catalog: LocalCatalog
    _broker: BrokerStateReader
    _finder: LiveCallFinder
    _followers: Followers
    _queue: Queue
    _seen: set[str] = field(default_factory=set)
    """Those of the last look. One look could have crossed with a call on its way."""

    async def run(self) -> None:
        await every(_LOOK_EVERY, self._look, BrokerError)

    async def _look(self) -> None:
        seen, self._seen = self._seen, set()
        if not (stalled := await self._stalled()):
            return
        calls = await self._finder.ask_bridges(AskBridges(since=time.time()))
        for tool in stalled:
            await self._finder.add_unfollowed(calls, tool)
        over = list(calls.over.values())
        holdings = await self._finder.ask_workers(each.call.link for each in over)
        # Deleting a call frees its place under `concurrency`, which its worker may still be using.
        unheld = [
            each
            for each in over
            if (each.call.link.tool, each.call.id) not in holdings.by_call
            and each.call.link.tool not in holdings.silent
        ]
        self._seen = {each.call.key for each in unheld}
        await in_batches(self._clear, [each for each in unheld if each.call.key in seen])

    async def _stalled(self) -> set[str]:
        """The tools that have calls in such a queue. One bridge looks after all of them."""
        catalog = self._catalog
        if not catalog.is_complete or any(e < self._process for e in catalog.presence.bridges):
            return set()
        links = (tool.link for tool in catalog.known)
        idle = {e.queue for e in links if catalog.is_paused(e) or not catalog.is_live(e)}
        queues = (await self._broker.snapshot()).queues if idle else {}
        return {tool for tool, states in queues.items() if any(e.queue in idle for e in states)}

    async def _clear(self, queued: Queued) -> None:
        call = queued.call
        if call.generation and not await self._finder.has_ending(call):
            # Its bridge has died, so nobody has recorded its end or written its dead letter.
            await self._followers.settle(call, None)
        await self._queue.delete(call, queued.ticket, None)
