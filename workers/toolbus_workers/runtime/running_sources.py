"""Starts a worker's sources, and replaces those that change without failing their calls."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from toolbus.concurrency.background import Background
from toolbus.model.catalog import DEAD_AFTER
from toolbus_workers.model.source import Source, run_source
from toolbus_workers.model.tool import Tool
from toolbus_workers.runtime.offers import Offers, SourceOutlet

_LONGEST_WAIT_FOR_PREDECESSOR = 3.0
"""Some servers cannot run twice at once. But one slow call must not hold up all the others."""


class _Running(NamedTuple):
    source: Source
    outlet: SourceOutlet
    task: asyncio.Task[None]


class RunningSources:
    def __init__(
        self, offers: Offers, background: Background, in_use: Callable[[], Iterable[Tool]]
    ) -> None:
        """`in_use` gives the tools that have calls, or may yet be dealt some."""
        self._offers, self._background, self._in_use = offers, background, in_use
        self._running: list[_Running] = []

    def run(self, sources: Sequence[Source]) -> None:
        """Run exactly these. One that has the origin of a source which is gone succeeds it."""
        wanted, known = set(map(id, sources)), {id(each.source) for each in self._running}
        gone = [each for each in self._running if id(each.source) not in wanted]
        self._running = [each for each in self._running if id(each.source) in wanted]
        for source in (each for each in sources if id(each) not in known):
            outlet, stopping = self._offers.outlet(), None
            if old := next((each for each in gone if each.source.origin == source.origin), None):
                gone.remove(old)
                self._offers.close(old.outlet, successor=outlet)
                stopping = self._background.spawn(self._stop(old))
            task = self._background.spawn(_start(source, outlet, stopping))
            self._running.append(_Running(source, outlet, task))
        for old in gone:
            self._background.spawn(self._remove(old))
            self._background.spawn(self._stop(old))

    def comes_from(self, sources: Sequence[Source], tool: Tool) -> bool:
        return any(e.source in sources and tool in e.outlet.ever_offered for e in self._running)

    async def _remove(self, old: _Running) -> None:
        """Say for a while that its tools are dropped, so that no bridge keeps listing them."""
        self._offers.close(old.outlet, successor=(empty := self._offers.outlet()))
        empty.offer([], [])
        await asyncio.sleep(DEAD_AFTER)
        self._offers.close(empty)

    async def _stop(self, old: _Running) -> None:
        while any(tool in old.outlet.ever_offered for tool in self._in_use()):
            await asyncio.sleep(0.05)
        old.task.cancel()
        await asyncio.wait([old.task])


async def _start(source: Source, outlet: SourceOutlet, after: asyncio.Task[None] | None) -> None:
    if after:
        await asyncio.wait([after], timeout=_LONGEST_WAIT_FOR_PREDECESSOR)
    await run_source(source, outlet)
