"""How an operator's order reaches the workers, also those that missed its signal."""

import asyncio
import contextlib
import re
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from toolbus.broker.signals import Controlled, Drain, Signals
from toolbus.model import codec
from toolbus.model.catalog import BEAT_EVERY, Heartbeat
from toolbus.model.codec import FormatError
from toolbus.model.names import worker_scope
from toolbus.stores.controls import NO_CONTROL, PREFIX, Control, records, scopes_of
from toolbus_bridge.catalog.local_catalog import LocalCatalog

CONFIRM_WITHIN = 3.0
_SIGNAL_EVERY = 0.5
_SCOPE = re.compile(r"(tool|limit)(\.[\w=/-]{1,129}){1,129}", re.ASCII)


@dataclass
class ControlPublisher:
    _signals: Signals
    catalog: LocalCatalog

    async def change(self, scope: str, change: Callable[[Control], Control]) -> list[str]:
        """Store what `change` makes of a control. Returns the workers that did not confirm it."""
        control = await self._store(scope, change)

        def is_known_here() -> bool:
            active = self.catalog.controls.active.get(scope)
            return active.number >= control.number if active else not control.is_active

        await self._insist(
            scope, Controlled(scope), lambda: is_known_here() and scope not in self.unconfirmed()
        )
        return sorted(self.unconfirmed().get(scope, ()))

    async def drain(self, worker: Heartbeat) -> bool:
        """Returns whether the worker has stopped taking calls."""

        def has_stopped() -> bool:
            return all(each.key != worker.key for each in self.catalog.workers)

        await self._insist(worker_scope(worker.process, worker.group), Drain(), has_stopped)
        return has_stopped()

    def unconfirmed(self) -> dict[str, set[str]]:
        """For each scope, the workers whose heartbeats do not name its present control."""
        active, catalog = self.catalog.controls.active, self.catalog
        obeyed = {worker.process: worker.obeys for worker in catalog.workers}
        behind: dict[str, set[str]] = defaultdict(set)
        for tool in catalog.known if active else ():
            for scope in active.keys() & scopes_of(tool.link):
                for worker in catalog.workers_of(tool):
                    if scope not in obeyed[worker]:
                        behind[scope].add(worker)
        for worker, numbers in obeyed.items():
            for scope, number in numbers.items():
                if number != active.get(scope, NO_CONTROL).number:
                    behind[scope].add(worker)
        return dict(behind)

    async def run(self) -> None:
        """Signal again, for as long as a worker is behind."""
        await self.catalog.loaded.wait()
        while True:
            await asyncio.sleep(BEAT_EVERY)
            for scope in self.unconfirmed() if self.catalog.is_complete else ():
                # A confined worker's heartbeat must not choose the subject that we publish on.
                if len(scope) < 300 and _SCOPE.fullmatch(scope):
                    await self._signals.send(scope, Controlled(scope))

    async def _store(self, scope: str, change: Callable[[Control], Control]) -> Control:
        bucket, key = self.catalog.bucket, PREFIX + scope
        while True:
            before, stored = NO_CONTROL, await bucket.get_latest(key)
            with contextlib.suppress(FormatError):  # A damaged one is replaced.
                before = records.decode(stored.data) if stored else before
            after = change(before)
            if after == before:
                return before
            # From the clock, so that it also rises after the broker has lost its data.
            after.number = max(before.number + 1, time.time_ns() // 1_000_000)
            if await bucket.swap(key, codec.encode(after), stored.sequence if stored else 0):
                return after

    async def _insist(
        self, scope: str, signal: Controlled | Drain, is_done: Callable[[], bool]
    ) -> None:
        give_up, signal_at = time.monotonic() + CONFIRM_WITHIN, 0.0
        while (now := time.monotonic()) < give_up:
            if now >= signal_at:
                signal_at = now + _SIGNAL_EVERY
                await self._signals.send(scope, signal)
            await asyncio.sleep(0.02)
            if is_done():
                return
