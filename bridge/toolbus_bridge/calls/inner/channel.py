"""How an inner call reaches the worker that has asked for it, before it has ended."""

import asyncio
from collections.abc import Awaitable, Callable

from toolbus.broker.notices import Log, Progress
from toolbus.broker.signals import StepNews
from toolbus.model.envelopes import Call
from toolbus_bridge.model.client import Channel


class InnerChannel(Channel):
    """It takes no questions, so a tool that has one is told that its client does not."""

    def __init__(self, outer: Call, news: StepNews, send: Callable[[], Awaitable[None]]) -> None:
        """`send` gives the worker `news` as it then stands."""
        self.session, self.token_id = outer.session, outer.token_id
        self.news, self._send = news, send
        self._may_start = asyncio.Event()

    async def tell(self, notice: Progress | Log) -> None:
        # A worker asks again and again, and so gets this with the next reply.
        if isinstance(notice, Progress) and notice.is_of_wait:
            self.news.waits_for = notice.message or ""

    async def tell_of_wait(self, message: str) -> None:
        self.news.waits_for = message
        await self._send()

    async def begin_wait(self) -> None:
        self.news.is_held = True

    async def end_wait(self) -> None:
        """A worker that believes the call to be held would tell its caller that it did not run."""
        self._may_start.clear()
        self.news.waits_for, self.news.is_held = "", False
        self.news.holds += 1
        await self._send()
        await self._may_start.wait()

    def hear(self, holds: int) -> None:
        if holds == self.news.holds:
            self._may_start.set()
