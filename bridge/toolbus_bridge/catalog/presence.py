"""Which workers are alive, and what each of them serves.

Silence is measured on a clock that moves only when this bridge's own heartbeat comes back through
the watch. An outage, a blind watch or a frozen bridge therefore never makes a worker look dead.
"""

import math
import time
from collections import defaultdict
from dataclasses import dataclass

from toolbus.model.catalog import DEAD_AFTER, Heartbeat, Roster
from toolbus_bridge.catalog.departures import Departure, How, latest

TICK = 1.0
_BRIDGE_MISSED_FOR = 30.0

_Served = tuple[str, str]
"""A group and a definition's key, since a heartbeat has no say about another group's."""


@dataclass(eq=False)
class _Process:
    heartbeat: Heartbeat
    at: float
    serves: frozenset[str] = frozenset()
    written: float = 0.0
    """When the broker stored the heartbeat."""


class Presence:
    def __init__(self) -> None:
        self.clock = 0.0
        self.echoed_at = -math.inf
        self._processes: dict[str, _Process] = {}
        self._rosters: dict[str, Roster] = {}
        self._last_served: dict[_Served, float] = {}
        self._servers: dict[_Served, list[str]] = {}
        self.workers: dict[str, Heartbeat] = {}
        """By process, as of the last `count`."""

    def tick(self) -> bool:
        """Our own heartbeat is back. Returns whether a worker has died since the last `count`."""
        now = time.monotonic()
        self.clock += min(now - self.echoed_at, 1.5 * TICK) if self.echoed_at > 0 else 0
        self.echoed_at = now
        return {each.heartbeat.process for each in self._alive()} != self.workers.keys()

    def hear(self, heartbeat: Heartbeat, age: float, written: float = 0.0) -> bool:
        """Returns whether it is news."""
        before = self._processes.get(heartbeat.key)
        if before and before.heartbeat == heartbeat:
            was_dead = self.clock - before.at >= DEAD_AFTER
            before.at, before.written = self.clock - age, written
            return was_dead
        if before:
            self._note_served(before)
        serves = heartbeat.all_served(self._rosters.get(heartbeat.roster_key))
        self._processes[heartbeat.key] = _Process(heartbeat, self.clock - age, serves, written)
        return True

    def enrol(self, roster: Roster) -> None:
        self._rosters[roster.key] = roster
        beat = Heartbeat(roster.process, group=roster.group)
        # One whose first heartbeat never comes counts as dead, and so is swept.
        absent = _Process(beat, self.clock - DEAD_AFTER)
        if (process := self._processes.setdefault(beat.key, absent)) is not absent:
            self._note_served(process)
            process.serves = process.heartbeat.all_served(roster)

    def count(self) -> None:
        """Work out who serves what."""
        alive, servers = self._alive(), defaultdict(list)
        for process in self._processes.values():
            self._note_served(process)
        for process in self._processes.values():
            # A worker's word that it has dropped a tool outlives it, until another serves the tool.
            for key in process.heartbeat.dropped:
                served = (process.heartbeat.group, key)
                if process in alive or self._last_served.get(served, math.inf) <= process.at:
                    self._last_served.pop(served, None)
        for process in alive:
            beat = process.heartbeat
            for key in process.serves:
                servers[beat.group, key].append(beat.process)
        self._servers = dict(servers)
        self.workers = {each.heartbeat.process: each.heartbeat for each in alive}

    def workers_of(self, group: str, key: str) -> list[str]:
        return self._servers.get((group, key), [])

    def has_heard_of(self, process: str) -> bool:
        return any(each.heartbeat.process == process for each in self._processes.values())

    def served_by(self, process: str) -> set[str]:
        ours = (each for each in self._processes.values() if each.heartbeat.process == process)
        return {key for each in ours for key in each.serves}

    def serving(self, keys: set[str]) -> list[tuple[Heartbeat, frozenset[str]]]:
        """The live workers that serve any of these definitions, and which."""
        return [(each.heartbeat, found) for each in self._alive() if (found := each.serves & keys)]

    def unserved_for(self, group: str, key: str) -> float:
        """The seconds since a worker last served a definition."""
        return self.clock - self._last_served.get((group, key), -math.inf)

    @property
    def bridges(self) -> list[str]:
        """Those heard of lately. They beat often."""
        return self._bridges_within(3 * TICK)

    @property
    def lost_bridges(self) -> set[str]:
        """Those that have lately gone silent without saying that they leave."""
        return set(self._bridges_within(_BRIDGE_MISSED_FOR)).difference(self.bridges)

    @property
    def dispensable_bridges(self) -> set[str]:
        """Those on stdio. A host ends its own as it likes, so their silence is no fault."""
        return {e.heartbeat.process for e in self._processes.values() if e.heartbeat.has_one_host}

    def _bridges_within(self, seconds: float) -> list[str]:
        beats = (each.heartbeat for each in self._heard_within(seconds))
        return [e.process for e in beats if e.process.startswith("bridge") and not e.leaving]

    def last_words(self) -> dict[_Served, Departure]:
        """What heartbeats say of each definition that a worker has dropped or taken with it."""
        alive, words = set(self._alive()), dict[_Served, Departure]()
        for each in self._processes.values():
            beat = each.heartbeat
            said = dict.fromkeys(beat.dropped, How.DROPPED)
            if each not in alive:
                said |= dict.fromkeys(each.serves, How.LEFT if beat.leaving else How.LOST)
            for key, how in said.items():
                word = Departure(beat.process, how, each.written)
                words[beat.group, key] = latest((word, words.get((beat.group, key)))) or word
        return words

    @property
    def draining(self) -> list[Heartbeat]:
        """The workers that take no more calls, and may still be finishing some."""
        beats = (each.heartbeat for each in self._heard_within(DEAD_AFTER))
        return [each for each in beats if each.leaving and each.draining]

    def holders_of(self, group: str, key: str) -> list[str]:
        """The workers that may hold calls of a definition: its own, and those that drain."""
        draining = (each for each in self.draining if key in self._processes[each.key].serves)
        return self.workers_of(group, key) + [e.process for e in draining if e.group == group]

    def slots_for(self, group: str, key: str, only: str = "") -> int:
        """How many calls of a definition its workers, or `only` one, can hold. Some may drain."""
        alive = (self.workers[each] for each in self.workers_of(group, key))
        draining = (each for each in self.draining if key in self._processes[each.key].serves)
        beats = (each for each in (*alive, *draining) if only in ("", each.process))
        return sum(round(each.slots * each.weight) for each in beats)

    def _heard_within(self, seconds: float) -> list[_Process]:
        return [each for each in self._processes.values() if self.clock - each.at < seconds]

    def spare(self, after: float, at_the_latest: float) -> list[Heartbeat]:
        """The heartbeats that can go after these seconds of silence, the newest first.

        One stays for longer if it is the last word on a tool, which a new bridge has to hear too.
        """
        spare, spoken_of = [], set[_Served]()
        for each in sorted(self._processes.values(), key=lambda each: each.at, reverse=True):
            beat = each.heartbeat
            tools = {(beat.group, key) for key in (*each.serves, *beat.dropped)}
            if self.clock - each.at > (after if tools <= spoken_of else at_the_latest):
                spare.append(beat)
            spoken_of |= tools
        return spare

    def forget(self, heartbeat: Heartbeat) -> None:
        self._processes.pop(heartbeat.key, None)
        self._rosters.pop(heartbeat.roster_key, None)

    def _alive(self) -> list[_Process]:
        return [
            each
            for each in self._processes.values()
            if self.clock - each.at < DEAD_AFTER
            and each.heartbeat.process.startswith("worker")
            and not each.heartbeat.leaving
        ]

    def _note_served(self, process: _Process) -> None:
        last, group = self._last_served, process.heartbeat.group
        for key in process.serves:
            last[group, key] = max(process.at, last.get((group, key), -math.inf))
