"""Which other workers serve a tool with another definition than ours, as in a rolling deploy.

Workers ask each other only when they have a reason to, so a fleet that agrees says nothing.
"""

import asyncio
import math
import random
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from toolbus.broker.signals import Serves, Signals, WhoServes
from toolbus.concurrency.background import Background
from toolbus.model.envelopes import Link
from toolbus.model.names import tool_scope
from toolbus.model.recent import Recent

_ASK_EVERY = 0.5
_TRUSTED_FOR = 1.5
"""A call that is passed to a worker which has died since has to wait for its next delivery."""
_PATIENCE = 3.0
"""A worker registers its definition a moment before it serves it."""
_REMEMBERED = 10_000


class _Answer(NamedTuple):
    checksum: str
    heard_at: float


class Peers:
    def __init__(self, process: str, group: str, signals: Signals, background: Background) -> None:
        self._process, self._group = process, group
        self._signals, self._background = signals, background
        self._own: dict[str, Link] = {}
        """By queue, what this worker serves."""
        self._told: set[str] = set()
        """The queues for which others have heard what we serve."""
        self._answers: dict[str, dict[str, _Answer]] = defaultdict(dict)
        self._asked_at = Recent[tuple[str, str], float](_REMEMBERED)
        self.on_difference: Callable[[str], None] = lambda queue: None
        """Called when another worker speaks of a definition that we do not have."""
        signals.on(WhoServes, self._answer)
        signals.on(Serves, self._hear)

    def serve(self, links: dict[str, Link]) -> None:
        """Answer for exactly these queues, and take back the answers that no longer hold."""
        for queue in list(self._told):
            if queue not in links or links[queue].checksum != self._own[queue].checksum:
                self._told.remove(queue)
                self._say(self._own[queue], "")
        self._own = links

    async def ask(self, link: Link) -> None:
        """Everyone hears the answers, so one worker's question serves the others too."""
        key, now = (link.queue, link.checksum), time.monotonic()
        if now > self._asked_at.get(key, -math.inf) + _ASK_EVERY:
            self._asked_at.put(key, now)
            await self._signals.send(tool_scope(link.tool), WhoServes(*key))

    def heard_from(self, link: Link, seconds: float) -> list[str]:
        """The workers that have said within this time that they have the link's definition."""
        since, answers = time.monotonic() - seconds, self._answers.get(link.queue, {}).items()
        return [
            w for w, said in answers if said.checksum == link.checksum and said.heard_at > since
        ]

    async def find(self, link: Link) -> str | None:
        """One of the workers that have the link's definition."""
        give_up = time.monotonic() + _PATIENCE
        while True:
            await self.ask(link)
            if (workers := self.heard_from(link, _TRUSTED_FOR)) or time.monotonic() > give_up:
                return random.choice(workers) if workers else None
            await asyncio.sleep(0.02)

    def _answer(self, question: WhoServes) -> None:
        queue, checksum = question.queue, question.checksum
        self._asked_at.put((queue, checksum), time.monotonic())
        if (own := self._own.get(queue)) and own.checksum == checksum:
            self._told.add(queue)
            self._say(own, checksum)
        elif own:
            self.on_difference(queue)

    def _say(self, link: Link, checksum: str) -> None:
        answer = Serves(link.queue, checksum, self._process, self._group)
        self._background.spawn(self._signals.send(tool_scope(link.tool), answer))

    def _hear(self, answer: Serves) -> None:
        if answer.group == self._group and answer.worker != self._process:
            answers = self._answers[answer.queue]
            answers[answer.worker] = _Answer(answer.checksum, time.monotonic())
            if not answer.checksum:
                del answers[answer.worker]
