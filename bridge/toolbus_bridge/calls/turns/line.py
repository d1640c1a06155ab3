"""The callers who wait for one queue, and which of them is next. There is no I/O here.

A queue is first come, first served, so bridges keep it short: a call goes *out* into it only while
the workers have a place for it. The others wait here, in weighted fair order. Each caller is *due*
at a time on a virtual clock, the earliest goes next, and a turn makes it due 1 / weight later.

Each bridge may use an equal part of the places without a word. While any needs more, all tell each
other how their lines stand. They deal the same turns from that, and each acts on its own.
"""

import heapq
import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from msgspec import Struct

from toolbus.broker.signals import Contender, LineState
from toolbus.model.outcomes import Attempt
from toolbus.model.run_times import RunTimes

LEAD = 0.1
"""The queue holds what the workers finish in this time, so that they never wait for a bridge."""
_MOST_TOLD = 256


class Place(Struct, eq=False):
    """One call's place in a line."""

    line: "Line"
    caller: str
    weight: float
    since: float
    on_turn: Callable[[], None] | None = None
    """Set while it waits."""


@dataclass(slots=True)
class _Rival:
    """A caller, on all bridges together. Its turns go to the one that has its oldest call."""

    out: int = 0
    weight: float = 0.0
    since: float = math.inf
    waiting: int = 0
    is_here: bool = False


@dataclass(slots=True, eq=False)
class Line:
    queue: str
    bridge: str
    places: int = 0
    """How many calls the workers can hold."""
    part: int = 0
    """This bridge's part of them."""
    per_caller: float = math.inf
    all_out: int = 0
    waiting: dict[str, OrderedDict[Place, None]] = field(default_factory=dict)
    peers: dict[str, LineState] = field(default_factory=dict)
    """What other bridges have said. It is empty unless some bridge is busy."""
    run_times: RunTimes = field(default_factory=RunTimes)
    runs: int = 0
    _out: dict[str, int] = field(default_factory=dict)
    _due: dict[str, float] = field(default_factory=dict)
    _clock: float = 0.0
    _pace: float = 0.0
    """About how many calls have ended in the second before `_paced_at`."""
    _paced_at: float = 0.0

    @property
    def is_busy(self) -> bool:
        return bool(self.waiting) or self.all_out > self.part + int(LEAD * self._pace)

    @property
    def is_contended(self) -> bool:
        return bool(self.peers) or self.is_busy

    def count(self, caller: str) -> int:
        return self._out.get(caller, 0) + len(self.waiting.get(caller, ()))

    def has_work_for(self, seconds: float, now: float) -> bool:
        """Whether our calls that are out would last that long, at the pace at which they end."""
        return self.all_out > seconds * self._pace_at(now)

    def is_open_to(self, caller: str) -> bool:
        """Whether a call may go out without being dealt a turn."""
        if self.waiting or self.peers or self._out.get(caller, 0) >= self.per_caller:
            return False
        return self.all_out < self.part + int(LEAD * self._pace)

    def is_full_for(self, caller: str) -> bool:
        peers = self.peers.values()
        own = sum(each.out for peer in peers for each in peer.callers if each.caller == caller)
        if own + self.count(caller) >= self.per_caller:
            return True
        return self.all_out + sum(each.out for each in peers) + self.at_most_ahead() >= self.places

    def add(self, place: Place) -> Place:
        if place.on_turn:
            self.waiting.setdefault(place.caller, OrderedDict())[place] = None
        else:
            self._out[place.caller] = self._out.get(place.caller, 0) + 1
            self.all_out += 1
        return place

    def remove(self, place: Place) -> None:
        caller = place.caller
        if place.on_turn:
            del self.waiting[caller][place]
            if not self.waiting[caller]:
                del self.waiting[caller]
        else:
            self.all_out -= 1
            if left := self._out.pop(caller) - 1:
                self._out[caller] = left

    def note_run(self, last: Attempt, now: float) -> None:
        """A call has ended, with this attempt."""
        if last.kind is None:
            self.run_times.note(last)
            self.runs += 1
        self._pace, self._paced_at = self._pace_at(now) + 1, now

    def presume(self, bridges: Iterable[str]) -> None:
        """Until they say otherwise, these may be using their parts."""
        for bridge in bridges:
            self.peers.setdefault(bridge, LineState(self.queue, bridge, self.part))

    def hear(self, peer: LineState) -> bool:
        """Returns whether that bridge has just become busy, and so waits to hear from this one."""
        before, self.peers[peer.bridge] = self.peers.get(peer.bridge), peer
        self._clock = max(self._clock, peer.clock)
        for each in peer.callers:
            self._due[each.caller] = max(each.due, self._due.get(each.caller, 0.0))
        return peer.is_busy and not (before and before.is_busy)

    def state(self, now: float) -> LineState:
        """What to tell the other bridges."""
        callers = heapq.nsmallest(_MOST_TOLD, self._ours(), lambda e: (not e.waiting, e.due))
        load = (self.all_out, self.is_busy, self._pace_at(now))
        return LineState(self.queue, self.bridge, *load, self._clock, tuple(callers))

    def at_most_ahead(self) -> int:
        theirs = (each.waiting for peer in self.peers.values() for each in peer.callers)
        return sum(map(len, self.waiting.values())) + sum(theirs)

    def ahead_of(self, caller: str, weight: float) -> float:
        """How many of the waiting calls would go before a new one of this caller's."""
        everyone = [*self._ours(), *(e for peer in self.peers.values() for e in peer.callers)]
        rounds = (1 + sum(each.waiting for each in everyone if each.caller == caller)) / weight
        ahead: dict[str, float] = {}
        for each in (each for each in everyone if each.waiting):
            ahead[each.caller] = min(ahead.get(each.caller, 0) + each.waiting, rounds * each.weight)
        return sum(ahead.values())

    def deal(self, now: float) -> list[Callable[[], None]]:
        """Give out the free places. Returns the `on_turn` of each of our calls that has got one."""
        self._pace, self._paced_at = self._pace_at(now), now
        peers = self.peers.values()
        if not (self.is_busy or any(each.is_busy for each in peers)):
            self.peers.clear()
        room = self.places + int(LEAD * (self._pace + sum(each.pace for each in peers)))
        free = room - self.all_out - sum(each.out for each in peers)
        if free <= 0 or not self.waiting:
            return []
        rivals = self._rivals()
        weights = sum(each.weight for each in rivals.values())
        self._align(rivals, weights)
        turns: list[Callable[[], None]] = []
        order = [(self._due[name], each.since, name) for name, each in rivals.items()]
        # At first nobody gets more than its share of the places, or slow calls would take them all.
        for share in (room / weights, math.inf):
            heapq.heapify(order)
            passed_over = []
            while free > 0 and order:
                due, since, name = entry = heapq.heappop(order)
                rival = rivals[name]
                if not rival.waiting or rival.out >= min(share * rival.weight, self.per_caller):
                    passed_over.append(entry)
                    continue
                free, rival.out, rival.waiting = free - 1, rival.out + 1, rival.waiting - 1
                heapq.heappush(order, (due := due + 1 / rival.weight, since, name))
                if rival.is_here:
                    self._due[name], self._clock = due, self._clock + 1 / weights
                    turns.append(self._let_out(next(iter(self.waiting[name]))))
            order = passed_over
        return turns

    def _let_out(self, place: Place) -> Callable[[], None]:
        self.remove(place)
        on_turn, place.on_turn = place.on_turn, None
        self.add(place)
        assert on_turn
        return on_turn

    def _pace_at(self, now: float) -> float:
        return self._pace * math.exp(min(0.0, self._paced_at - now))

    def _ours(self) -> Iterator[Contender]:
        for caller in self._out | self.waiting:
            contender = Contender(caller, self._out.get(caller, 0), self._due.get(caller, 0.0))
            if places := self.waiting.get(caller):
                first = next(iter(places))
                contender.waiting, contender.weight = len(places), first.weight
                contender.since = first.since
            yield contender

    def _rivals(self) -> dict[str, _Rival]:
        """The callers who wait."""
        rivals: dict[str, _Rival] = {}
        lines = {name: peer.callers for name, peer in self.peers.items()}
        for bridge, contenders in sorted((lines | {self.bridge: tuple(self._ours())}).items()):
            for each in contenders:
                rival = rivals.setdefault(each.caller, _Rival())
                rival.out += each.out
                if each.waiting and each.since < rival.since:
                    rival.weight, rival.since, rival.waiting = each.weight, each.since, each.waiting
                    rival.is_here = bridge == self.bridge
        return {name: each for name, each in rivals.items() if each.waiting}

    def _align(self, rivals: dict[str, _Rival], weights: float) -> None:
        """Nobody saves up turns or owes them. A caller that has had none lately is due at once."""
        clock = self._clock
        self._due = due = {name: each for name, each in self._due.items() if each > clock}
        for name, each in rivals.items():
            due[name] = min(due.get(name, clock), clock + 2 / each.weight)
        # The clock misses a turn that two bridges deal at the same moment, but the callers do not.
        served = sum(due[name] * each.weight - 1 for name, each in rivals.items())
        self._clock = max(clock, served / weights)
