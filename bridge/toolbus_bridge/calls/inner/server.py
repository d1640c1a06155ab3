"""Takes workers' word about inner calls, and keeps each worker told until its call has ended."""

import asyncio
import contextlib
import contextvars
import time
from collections import Counter
from dataclasses import dataclass, field

from toolbus.broker.signals import Signals, StepEnding, StepNews
from toolbus.broker.step_line import ASK_EVERY, SILENT_AFTER, Ask, Seek, Stop, Word
from toolbus.concurrency.background import Background
from toolbus.model.errors import BrokerError, Kind
from toolbus.model.lineage import MAX_AT_ONCE
from toolbus.model.names import token, tool_scope
from toolbus.model.recent import Recent
from toolbus_bridge.calls.inner.channel import InnerChannel
from toolbus_bridge.calls.inner.outer_calls import Found, OuterCalls
from toolbus_bridge.calls.inner.sender import Sender, refused
from toolbus_bridge.calls.inner.waits import ToolWaits
from toolbus_bridge.catalog.local_catalog import LocalCatalog

_MOST_FOR_ONE_CALL = 4 * MAX_AT_ONCE
"""Those of lost attempts may still be under way beside the latest attempt's."""
_Name = tuple[str, str, str]


@dataclass(slots=True)
class _OpenAsk:
    task: asyncio.Task[None] = field(init=False)
    heard: float = field(default_factory=time.monotonic)
    channel: InnerChannel | None = None
    """It has the latest news, for a worker that asks again."""


class InnerCallServer:
    def __init__(
        self,
        process: str,
        signals: Signals,
        catalog: LocalCatalog,
        outer_calls: OuterCalls,
        sender: Sender,
        waits: ToolWaits,
    ) -> None:
        self._process = process
        self._signals = signals
        self._catalog = catalog
        self._outer_calls = outer_calls
        self._sender = sender
        self._waits = waits
        self._background = Background()
        self._open: dict[_Name, _OpenAsk] = {}
        self._ended = Recent[_Name, StepNews | None](2000)
        """An ask can cross with its ending, or come again because that was lost."""
        self._under_way = Counter[str]()

    def hear(self, word: Word) -> None:
        # What it starts must not share the log fields or the memory of another call.
        if self._catalog.loaded.is_set() and not self._sender.is_closing:
            contextvars.Context().run(self._hear, word)

    async def close(self) -> None:
        """The calls go on, and their workers ask another bridge."""
        self._sender.is_closing = True
        await self._background.cancel()

    def _hear(self, word: Word) -> None:
        name = _name(word)
        opened = self._open.get(name)
        match word:
            case Seek():
                self._background.spawn(self._offer(word))
            case Stop():
                self._ended.put(name, None)
                if opened:
                    opened.task.cancel()
            case Ask() if opened or name in self._ended:
                news = None if opened else self._ended[name]
                if opened:
                    opened.heard = time.monotonic()
                if opened and opened.channel:
                    opened.channel.hear(word.holds)
                    news = opened.channel.news
                if news:
                    self._background.spawn(self._tell(word, news))
            case Ask():
                opened = self._open[name] = _OpenAsk()
                opened.task = self._background.spawn(self._serve(word, opened))
                opened.task.add_done_callback(lambda _: self._open.pop(name))

    async def _offer(self, seek: Seek) -> None:
        with contextlib.suppress(BrokerError):
            if await self._outer_calls.find(seek.outer):
                await self._tell(seek, self._news(seek))

    async def _serve(self, ask: Ask, opened: _OpenAsk) -> None:
        with contextlib.suppress(BrokerError):  # The worker asks again.
            if not (outer := await self._outer_calls.find(ask.outer)):
                return
            tool = self._catalog.index.tool(ask.tool, outer.who.ranges_for(ask.tool))
            news = self._news(ask)
            channel = opened.channel = InnerChannel(outer.call, news, lambda: self._tell(ask, news))
            news.only_reads = bool(
                tool and tool.definition.is_read_only and not tool.link.policy.fallback
            )
            await self._tell(ask, news)
            if ending := await self._ending(ask, outer, opened, channel):
                news.ending = ending
                self._ended.put(_name(ask), news)
                await self._tell(ask, news)

    async def _ending(
        self, ask: Ask, outer: Found, opened: _OpenAsk, channel: InnerChannel
    ) -> StepEnding | None:
        if not await self._outer_calls.is_held_with(outer.call, ask.claim):
            return refused(
                ask, Kind.CANCELLED, f"this worker has lost the call of {ask.outer.tool}"
            )
        if self._under_way[outer.call.id] >= _MOST_FOR_ONE_CALL:
            return refused(ask, Kind.UNAVAILABLE, "too many inner calls are under way")
        self._under_way[outer.call.id] += 1
        sending = asyncio.create_task(self._sender.send(ask, outer, channel))
        try:
            with self._waits.of(ask.outer.tool, ask.tool):
                while not (await asyncio.wait([sending], timeout=ASK_EVERY))[0]:
                    if await self._is_abandoned(ask, opened):
                        return None
            return sending.result()
        finally:
            sending.cancel()
            self._under_way[outer.call.id] -= 1
            if not self._under_way[outer.call.id]:
                del self._under_way[outer.call.id]

    async def _is_abandoned(self, ask: Ask, opened: _OpenAsk) -> bool:
        """While the outer call lasts, another worker may take it over and join the inner one."""
        with contextlib.suppress(BrokerError):
            if time.monotonic() > opened.heard + SILENT_AFTER:
                return not await self._outer_calls.find(ask.outer)
        return False

    def _news(self, word: Word) -> StepNews:
        return StepNews(f"{token(word.outer.tool)}.{word.outer.id}", word.ask, self._process)

    async def _tell(self, word: Word, news: StepNews) -> None:
        await self._signals.send(tool_scope(word.outer.tool), news)


def _name(word: Word) -> _Name:
    return word.outer.tool, word.outer.id, word.ask
