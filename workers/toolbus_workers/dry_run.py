"""What a worker would offer, found without a broker: each source is started, heard and stopped."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from toolbus.config.config_file import Policies
from toolbus.model.errors import SetupError
from toolbus_workers.model.library import Library
from toolbus_workers.model.tool import Tool
from toolbus_workers.runtime.offers import Outlet, Source, define
from toolbus_workers.sources.mcp.mount import Mount

# A sound server can be down three times first: slow, ended by our probe for its era, slow again.
_MAX_PAUSES = 4


@dataclass
class DryRun:
    tools: list[Tool]
    problems: list[str]
    """A sentence for each server or tool that a worker could not serve."""


class _FirstOffer(Outlet):
    """Stands in for the worker, and keeps a source's first answer."""

    def __init__(self, policies: Policies) -> None:
        self._policies = policies
        self._pauses = 0
        self.tools: list[Tool] = []
        self.problems: list[str] = []
        self.settled = asyncio.Event()

    def offer(self, tools: Sequence[Tool], problems: Sequence[str]) -> None:
        if self.settled.is_set():
            return
        self.settled.set()
        self.problems = list(problems)
        for tool in tools:
            try:
                if not define(tool, self._policies).is_library:
                    self.tools.append(tool)
            except SetupError as error:
                self.problems.append(str(error))

    def pause(self, *problems: str) -> None:
        if problems and not self.settled.is_set():
            self.problems = list(problems)
            self._pauses += 1
            if self._pauses == _MAX_PAUSES:
                self.settled.set()

    def resource_updated(self, library: Library, uri: str, caller: str | None = None) -> None:
        """Nobody subscribes."""

    def on_warm(self, wake: Callable[[], None]) -> None:
        """No call is to be expected."""


async def dry_run(sources: Sequence[Source], policies: Policies, seconds: float) -> DryRun:
    """The tools of all sources that list them within `seconds`. No tool is called."""
    heard = await asyncio.gather(*(_hear(source, policies, seconds) for source in sources))
    return DryRun(
        [tool for each in heard for tool in each.tools],
        [problem for each in heard for problem in each.problems],
    )


async def _hear(source: Source, policies: Policies, seconds: float) -> _FirstOffer:
    listener = _FirstOffer(policies)
    running = asyncio.create_task(source.run(listener))
    running.add_done_callback(lambda _: listener.settled.set())
    try:
        await asyncio.wait_for(listener.settled.wait(), seconds)
    except TimeoutError:
        who = source.origin if isinstance(source, Mount) else "A source"
        listener.problems = listener.problems or [f"{who} listed nothing within {seconds:g} s."]
    finally:
        listener.settled.set()
        running.cancel()
        await asyncio.wait([running])
    if not running.cancelled():
        running.result()
    return listener
