"""The order of turns, with no broker: on one bridge, and on several that hear news late."""

import copy
import heapq
import itertools
import math
import random
from collections import Counter, deque

import pytest

from toolbus.model.outcomes import Attempt
from toolbus_bridge.calls.turns.line import Line, Place


class Fleet:
    """Bridges in front of a first-come queue whose workers have `places`, in simulated time."""

    def __init__(self, places, bridges=1, seed=0, **settings):
        self.random, self.now, self.places = random.Random(seed), 0.0, places
        part = math.ceil(places / bridges)
        self.lines = [Line("q", f"b{n}", places, part, **settings) for n in range(bridges)]
        self.queue, self.running, self.started = deque(), Counter(), []
        self.peaks, self.busy = Counter(), 0.0
        self._events, self._order, self._heard_at = [], itertools.count(), Counter()

    def after(self, seconds, action, *args):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action, args))

    def run(self, seconds):
        until = self.now + seconds
        while self._events and self._events[0][0] <= until:
            self.now, _, action, args = heapq.heappop(self._events)
            action(*args)
        self.now = until

    def call(self, caller, count=1, weight=1.0, bridge=0, takes=0.2, then=None):
        line = self.lines[bridge]
        for _ in range(count):
            place = Place(line, caller, weight, self.now)
            job = (place, takes * self.random.uniform(0.8, 1.2), then)
            if line.is_open_to(caller):
                self._publish(job)
            else:
                if not line.is_contended:
                    line.presume(each.bridge for each in self.lines if each is not line)
                place.on_turn = lambda job=job: self._publish(job)
            line.add(place)
        self._deal(line, has_news=True)

    def shares(self, since=0.0):
        counts = Counter(caller for at, caller in self.started if at >= since)
        return {caller: count / counts.total() for caller, count in counts.items()}

    def _publish(self, job):
        self.queue.append(job)
        self.after(0.001, self._start)

    def _start(self):
        while self.queue and self.running.total() < self.places:
            place, takes, _ = job = self.queue.popleft()
            self.running[place.caller] += 1
            self.peaks[place.caller] = max(self.peaks[place.caller], self.running[place.caller])
            self.started.append((self.now, place.caller))
            self.after(takes, self._end, *job)

    def _end(self, place, takes, then):
        self.running[place.caller] -= 1
        self.busy += takes
        self._start()
        place.line.remove(place)
        place.line.note_run(Attempt("t", "w", self.now - takes, takes), self.now)
        self._deal(place.line, has_news=True)
        if then:
            self.after(0.001, then)

    def _deal(self, line, has_news):
        was_contended, turns = line.is_contended, line.deal(self.now)
        speaks = (turns or has_news) and (line.is_contended or was_contended)
        for other in self.lines if speaks else ():
            if other is not line:
                at = max(self._heard_at[line, other], self.now + self.random.uniform(0.0005, 0.003))
                self._heard_at[line, other] = at
                self.after(
                    at - self.now + 1e-9, self._hear, other, copy.deepcopy(line.state(self.now))
                )
        for on_turn in turns:
            on_turn()

    def _hear(self, line, state):
        self._deal(line, has_news=line.hear(state))


@pytest.mark.parametrize("places", [1, 4, 64])
@pytest.mark.parametrize("bridge", [0, 1])
def test_behind_a_flood_a_newcomer_starts_within_two_rounds(places, bridge):
    for seed in range(5):
        fleet = Fleet(places, bridges=2, seed=seed)
        fleet.call("flood", 2000)
        fleet.run(2 + seed / 7)
        came = fleet.now
        fleet.call("quiet", bridge=bridge)
        fleet.run(1)
        (started,) = (at for at, caller in fleet.started if caller == "quiet")
        assert started - came < 2 * 0.24


def test_a_flood_on_all_bridges_at_once_puts_no_more_out_than_there_are_places():
    fleet = Fleet(30, bridges=3)
    for bridge in range(3):
        fleet.call("flood", 25, bridge=bridge, takes=10)
    fleet.run(1)
    assert (fleet.running.total(), len(fleet.queue)) == (30, 0)


def test_one_bridge_gets_the_parts_that_the_others_do_not_use():
    fleet = Fleet(30, bridges=3)
    fleet.call("ann", 4, bridge=1, takes=10)
    fleet.call("bob", 100, takes=10)
    fleet.run(0.02)
    assert (fleet.running, len(fleet.queue)) == ({"ann": 4, "bob": 26}, 0)


@pytest.mark.parametrize("places", [1, 2, 4, 16])
@pytest.mark.parametrize("weights", [(1, 1), (3, 1), (10, 1), (5, 2, 1)])
@pytest.mark.parametrize("spread", ["together", "apart", "first on all"])
def test_callers_share_by_weight_wherever_they_call_and_no_place_is_wasted(places, weights, spread):
    fleet = Fleet(places, bridges=3)
    for number, weight in enumerate(weights):
        bridges = {"together": [0], "apart": [number]}.get(spread, [0] if number else [0, 1, 2])
        for bridge in bridges:
            fleet.call(f"c{number}", 800, weight, bridge)
    fleet.run(seconds := 120 / places)
    shares = fleet.shares(since=seconds / 5)
    for number, weight in enumerate(weights):
        assert shares[f"c{number}"] == pytest.approx(weight / sum(weights), abs=0.035)
    assert fleet.busy > 0.95 * 120


def test_the_lightest_caller_is_slowed_but_not_starved():
    fleet = Fleet(4)
    fleet.call("high", 1000, weight=10)
    fleet.call("low", 1000, weight=0.1)
    fleet.run(45)
    assert fleet.shares()["low"] == pytest.approx(0.01, abs=0.003)


def test_what_one_caller_leaves_unused_goes_to_the_others_and_is_not_saved_up():
    fleet = Fleet(4)
    fleet.call("steady", 2000)
    fleet.call("late", 1, weight=1)
    fleet.run(30)
    assert fleet.busy > 0.97 * 4 * 30
    fleet.call("late", 2000)
    fleet.run(3)
    assert fleet.shares(since=30)["steady"] == pytest.approx(0.5, abs=0.07)


def test_slow_calls_do_not_take_the_places_of_a_caller_with_quick_ones():
    fleet = Fleet(8)
    fleet.call("quick", 5000, takes=0.2)
    fleet.call("slow", 100, takes=10)
    fleet.run(60)
    assert fleet.peaks["slow"] <= 5 and fleet.shares(since=20)["quick"] > 0.95


def test_a_stream_of_newcomers_does_not_starve_a_caller_that_waits():
    fleet = Fleet(1)
    fleet.call("old", 100)
    for number in range(400):
        fleet.after(number / 6, fleet.call, f"new{number}")
    fleet.run(60)
    assert fleet.shares(since=10)["old"] > 0.02


def test_a_caller_at_its_own_limit_leaves_the_other_places_free():
    fleet = Fleet(8, bridges=2, per_caller=2)
    fleet.call("ann", 100)
    fleet.run(0.1)
    fleet.call("ann", 100, bridge=1)
    fleet.call("bob", 100, bridge=1)
    fleet.run(5)
    assert fleet.peaks == {"ann": 2, "bob": 2} and fleet.busy > 0.9 * 4 * 5


def test_a_new_call_is_behind_only_its_share_of_the_backlog():
    fleet = Fleet(1)
    fleet.call("flood", 501)
    fleet.call("light", 20, weight=0.5)
    (line,) = fleet.lines
    assert line.at_most_ahead() == 520
    assert line.ahead_of("new", 1) == 1.5
    assert line.ahead_of("light", 0.5) == 20 + 42
    assert line.ahead_of("flood", 1) == 520
