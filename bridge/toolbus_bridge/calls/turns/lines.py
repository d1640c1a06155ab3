"""This bridge's lines, one for each queue in use, kept in step with those of the other bridges."""

import asyncio
import contextvars
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from toolbus.broker.signals import TURNS, LineState, Signals
from toolbus.concurrency.background import Background, every
from toolbus.model.catalog import DEFAULT_SLOTS
from toolbus.model.envelopes import Call, Link
from toolbus.model.names import caller_token
from toolbus.model.outcomes import Attempt, Failure
from toolbus_bridge.calls.turns.line import Line, Place
from toolbus_bridge.calls.turns.refusal import full_queue, too_long_a_wait
from toolbus_bridge.catalog.local_catalog import LocalCatalog

_TICK = 0.25
_SILENT_AFTER = 1.0
"""No place is left for a bridge that has not spoken for this long."""
_ANSWERS_WITHIN = 0.1
_MAY_LAG = 4.0
"""A burst makes bridges slow to speak. They get this much longer while no worker would go idle."""
_IDLE_AFTER = 2.0
"""Then a line is dropped, and with it run times that may no longer hold."""
_REST_FACTOR = 10
"""After dealing, changes pile up for this many times as long as it took."""


@dataclass(slots=True)
class _Upkeep:
    link: Link | None = None
    """None while only other bridges use the line."""
    used_at: float = 0.0
    heard_until: dict[str, float] = field(default_factory=dict)
    has_news: bool = False
    has_spoken: bool = False
    rests_until: float = 0.0
    is_dealing: bool = False


class Lines:
    def __init__(
        self, process: str, catalog: LocalCatalog, signals: Signals, max_queued: int
    ) -> None:
        self._process = process
        self._catalog = catalog
        self._signals = signals
        self._max_queued = max_queued
        self._lines: dict[str, Line] = {}
        self._upkeep: dict[Line, _Upkeep] = {}
        self._background = Background()
        signals.on(LineState, self._hear)

    async def run(self) -> None:
        await self._signals.join(TURNS)
        await every(_TICK, self._tick)

    def enter(self, call: Call, on_turn: Callable[[], None], may_refuse: bool) -> Place | Failure:
        """A place for the call's link. If it has to wait, `on_turn` says when it may go out."""
        line, caller = self._line_of(link := call.link), caller_token(call.caller)
        place = Place(line, caller, call.weight, call.hop.entered)
        if line.is_open_to(caller) and line.all_out < self._max_queued:
            return line.add(place)
        if may_refuse and line.count(caller) >= self._max_queued:
            return full_queue(link)
        if may_refuse and self._catalog.is_live(link) and not self._catalog.is_paused(link):
            rates = self._catalog.controls.policy(link).rates
            if refusal := too_long_a_wait(call, place, rates, time.time()):
                return refusal
        if not (upkeep := self._upkeep[line]).has_spoken:
            unheard = [each for each in self._catalog.presence.bridges if each not in line.peers]
            upkeep.heard_until |= dict.fromkeys(unheard, time.time() + _ANSWERS_WITHIN)
            line.presume(unheard)
        place.on_turn = on_turn
        self._deal_soon(line, has_news=True)
        return line.add(place)

    def is_full_for(self, call: Call) -> bool:
        """Whether the call could start only after another has ended."""
        return self._line_of(call.link).is_full_for(caller_token(call.caller))

    def count_in(self, call: Call) -> Place:
        """The place of a link that is in its queue already."""
        line, caller = self._line_of(call.link), caller_token(call.caller)
        return line.add(Place(line, caller, call.weight, call.hop.entered))

    def leave(self, place: Place, attempts: tuple[Attempt, ...]) -> None:
        """`attempts` are those that the link has made."""
        line, upkeep, now = place.line, self._upkeep[place.line], time.time()
        line.remove(place)
        upkeep.used_at = now
        if attempts:
            line.note_run(attempts[-1], now)
        if line.waiting or upkeep.has_spoken:
            self._deal_soon(line, has_news=True)

    def would_crowd_fallback(self, call: Call, place: Place) -> bool:
        """Whether the caller's calls, if all failed, would be more than a fallback can take."""
        ours, lines = place.line.count(place.caller), map(self._line_of, call.later_links)
        return any(each.is_contended or each.all_out + ours > each.places for each in lines)

    def _line_of(self, link: Link) -> Line:
        """Calls that are tied to a worker wait for its slots alone, so they have their own."""
        line = self._named(f"{link.queue} {link.worker}" if link.worker else link.queue)
        if not (upkeep := self._upkeep[line]).link:
            upkeep.link, upkeep.used_at = link, time.time()
            self._measure(line, link)
        return line

    def _named(self, name: str) -> Line:
        if not (line := self._lines.get(name)):
            line = self._lines[name] = Line(name, self._process)
            self._upkeep[line] = _Upkeep()
        return line

    def _measure(self, line: Line, link: Link) -> None:
        catalog, presence, slots = self._catalog, self._catalog.presence, 0
        if tool := catalog.find(link):
            slots = presence.slots_for(tool.link.group, tool.definition.key, link.worker)
            link = tool.link
        policy = catalog.controls.policy(link)
        most = min(policy.concurrency or self._max_queued, self._max_queued)
        line.places = min(most, slots or DEFAULT_SLOTS)
        line.part = math.ceil(line.places / (1 + len(presence.bridges)))
        line.per_caller = policy.concurrency_per_caller or math.inf

    def _hear(self, peer: LineState) -> None:
        if peer.bridge != self._process:
            upkeep = self._upkeep[line := self._named(peer.queue)]
            upkeep.heard_until[peer.bridge] = time.time() + _SILENT_AFTER
            self._deal_soon(line, has_news=line.hear(peer))

    async def _tick(self) -> None:
        now = time.time()
        for line, upkeep in list(self._upkeep.items()):
            for bridge, until in list(upkeep.heard_until.items()):
                if now > until + _MAY_LAG * line.has_work_for(_SILENT_AFTER, now):
                    del upkeep.heard_until[bridge]
                    line.peers.pop(bridge, None)
            has_calls = bool(line.all_out or line.waiting)
            if has_calls or line.peers or now < upkeep.used_at + _IDLE_AFTER:
                if upkeep.link:
                    self._measure(line, upkeep.link)
                self._deal_soon(line, has_news=has_calls)
            else:
                del self._lines[line.queue], self._upkeep[line]

    def _deal_soon(self, line: Line, has_news: bool) -> None:
        upkeep, loop = self._upkeep[line], asyncio.get_running_loop()
        upkeep.has_news |= has_news
        if not upkeep.is_dealing:
            upkeep.is_dealing = True
            rest = max(0.0, upkeep.rests_until - time.monotonic())
            loop.call_later(rest, self._deal, line, upkeep, context=contextvars.Context())

    def _deal(self, line: Line, upkeep: _Upkeep) -> None:
        upkeep.is_dealing, began, now = False, time.thread_time(), time.time()
        turns = line.deal(now)
        # The last word says that this bridge is no longer busy.
        speaks = (turns or upkeep.has_news) and (line.is_contended or upkeep.has_spoken)
        if speaks and (line.peers or self._catalog.presence.bridges):
            self._background.spawn(self._signals.send(TURNS, line.state(now)))
        upkeep.has_spoken = line.is_contended and bool(speaks or upkeep.has_spoken)
        upkeep.has_news = False
        upkeep.rests_until = time.monotonic() + _REST_FACTOR * (time.thread_time() - began)
        for on_turn in turns:
            on_turn()
