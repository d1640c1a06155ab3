"""A broker, a worker and a caller that do anything at any time, against the state machine."""

import random
from types import SimpleNamespace

from msgspec.structs import replace

from toolbus.broker.notices import HandedOver, Held
from toolbus.model.envelopes import Call, Link
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Attempt, Failure, Hop, Outcome
from toolbus.model.payload import Payload
from toolbus.model.policy import Policy
from toolbus.stores.ledger import Claim, Reading
from toolbus.stores.queues.queue import Ticket
from toolbus_bridge.calls.tracking import machine, timing
from toolbus_bridge.calls.tracking.messages import (
    Dequeue,
    Do,
    Heard,
    LedgerRead,
    QueueChecked,
    Recorded,
    Send,
    TurnedAway,
    WriteEnding,
    Written,
)
from toolbus_bridge.calls.tracking.state import Interest

START = 1_000_000.0
TURNED_AWAY = TurnedAway(Failure("tool0", Kind.UNAVAILABLE, "has no room"))
_MOST_EVENTS = 5000


def call_to(*idempotent, ledger=False, kept=False, max_wait=10.0):
    policies = (Policy(idempotent=each, max_wait=max_wait) for each in idempotent)
    links = tuple(Link(f"tool{n}", "1.0.0", policy) for n, policy in enumerate(policies))
    call_id = f"{int(START * 1000):012x}{0:032x}"
    call = Call(call_id, "tool0", links, Hop(0, START), Payload(), START + 60, "bridge", "ann")
    return replace(call, kept=kept, generation="g" if ledger or kept or call.has_effects else "")


class World:
    def __init__(self):
        self.connection = SimpleNamespace(is_up=True, epoch=1, connected_at=0.0)
        self.dead, self.paused, self.replaced = set(), set(), set()

    def is_live(self, link):
        return link.tool not in self.dead or link.version != "1.0.0"

    def is_paused(self, link):
        return link.tool in self.paused

    def has_rate(self, link):
        return False

    def successor(self, call):
        is_due = call.link.tool in self.replaced and not self.is_live(call.link)
        return replace(call.link, version="1.1.0") if is_due else None


class Simulation:
    """`steps` gets (time, state, event, next state, actions) for every transition."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        chain = [rng.random() < 0.5 for _ in range(rng.choice([1, 1, 2, 3]))]
        self.call = call_to(*chain, kept=rng.random() < 0.4, max_wait=rng.choice([0.0, 2.0, 100.0]))
        adopted = self.call.kept and rng.random() < 0.4
        self.trouble = rng.choice([0.0, 0.05, 0.3])
        self.now, self.world = START, World()
        self.state = machine.begin(self.call, adopted, self.now)
        self.answer_by = timing.answer_by(self.call, adopted, self.now)
        self.steps, self.notices, self.started = [], [], []
        self.queue, self.sequence = {}, 0
        self.ledger, self.revision = {}, 0
        self.running, self.silent_since = None, {}
        self.has_turn = self.is_uncrowded = rng.random() < 0.6
        if adopted and rng.random() < 0.7:
            self._store(self.call)
        elif not adopted and rng.random() < 0.1:
            self.state = machine.inherit(self.call, Ticket(0, 1, is_parked=True), self.now)

    def run(self):
        self._stir()
        while not self.state.outcome:
            if self.now >= self.answer_by:
                self._give(Heard.OVERDUE)
            elif self.notices:
                self._give(self.notices.pop(0))
            elif self.now < self.state.look_at:
                until = min(self.state.look_at, self.answer_by)
                self.now = min(until, self.now + self.random.uniform(0, 3))
                self._stir()
            else:
                self._look()
        # Whatever is left in the queues can still reach a worker.
        for _ in range(10):
            self._work()
        return self

    def _give(self, event):
        before = self.state
        self.state, actions = machine.transition(before, event, self.world, self.now)
        self.steps.append((self.now, before, event, self.state, actions))
        if self.state.call is not before.call:
            self.has_turn = self.is_uncrowded
        assert len(self.steps) < _MOST_EVENTS, "it looks without ever waiting"
        return actions

    def _look(self):
        event = Heard.TIME_TO_LOOK
        while event:
            actions, event = self._give(event), None
            for action in actions:
                self.now += 0.001
                if self._by_chance(0.2):
                    self._stir()
                event = self._perform(action)

    def _by_chance(self, chance):
        return self.random.random() < chance

    def _perform(self, action):
        call, ticket = self.state.call, self.state.ticket
        if isinstance(action, Send) or action is Do.REDIRECT:
            return None
        if action is Do.CHECK_NOTICES:
            return QueueChecked(False, bool(self.notices))
        if action is Do.PUBLISH and not self.has_turn:
            is_refused = self.state.may_be_refused and self._by_chance(self.trouble / 3)
            return TURNED_AWAY if is_refused else Heard.NO_TURN
        fails = not self.world.connection.is_up or self._by_chance(self.trouble / 2)
        match action:
            case Dequeue(then, may_fail):
                if fails and ticket:
                    return then if may_fail else Heard.BROKER_FAILED
                self.queue.pop(ticket and ticket.sequence, None)
                return then
            case Do.PUBLISH | Do.PARK if fails and self.world.connection.is_up:
                if action is Do.PUBLISH and self._by_chance(0.5):
                    self._store(call)
                self._give(Heard.MAYBE_STORED)
                return Heard.BROKER_FAILED
            case _ if fails:
                return Heard.BROKER_FAILED
            case Do.PUBLISH:
                is_full = self._by_chance(self.trouble)
                return Heard.QUEUE_FULL if is_full else Ticket(self._store(call), 1)
            case Do.PARK:
                return (
                    TURNED_AWAY if self._by_chance(self.trouble) else Ticket(0, 1, is_parked=True)
                )
            case Do.ASK_IF_DELIVERED:
                return Heard.UNDELIVERED if ticket.sequence in self.queue else Heard.DELIVERED
            case Do.CHECK_QUEUE:
                is_gone = ticket.sequence not in self.queue and not self.running
                return QueueChecked(is_gone, bool(self.notices))
            case Do.READ_LEDGER:
                record, _ = reading = self._read(call)
                if isinstance(record, Hop | Outcome):
                    return Recorded(record)
                silent_for = self.now - self.silent_since.get(call.hop.link, self.now)
                is_silent = silent_for > timing.owner_grace(call, record, self.now)
                return LedgerRead(reading, False, is_silent)
            case WriteEnding(ending, revision):
                if has_won := self._read(call).revision == revision:
                    self._write(call, ending)
                return Written(action, has_won)
        raise AssertionError(action)

    def _store(self, call):
        self.sequence += 1
        self.queue[self.sequence] = call
        return self.sequence

    def _read(self, call):
        return self.ledger.get(call.hop.link, Reading(None, 0))

    def _write(self, call, record):
        self.revision += 1
        self.ledger[call.hop.link] = Reading(record, self.revision)

    def _stir(self):
        """Things happen that the bridge has not asked for."""
        world, tool = self.world, self.random.choice(self.call.links).tool
        for tools in (world.dead, world.paused, world.replaced):
            if self._by_chance(self.trouble):
                tools ^= {tool}
        if self._by_chance(self.trouble / 3 if world.connection.is_up else 0.5):
            world.connection.is_up = not world.connection.is_up
            world.connection.connected_at = self.now
        if self._by_chance(self.trouble / 3):
            self.queue.clear()
        if not self.has_turn and self.state.is_in_line and self._by_chance(0.5):
            self.has_turn = True
            self._give(Heard.TURN)
        if self._by_chance(0.05):
            self._give(self.random.choice(list(Interest)))
        if world.connection.is_up and self._by_chance(0.5):
            self._work()

    def _work(self):
        if not (call := self.running):
            if self.queue:
                self._take(self.queue.pop(min(self.queue)))
        elif self._by_chance(self.trouble):
            self.running, self.silent_since[call.hop.link] = None, self.now
        elif self._by_chance(0.5):
            self._notify(Held(call.hop.link))
        else:
            self.running = None
            self._finish(call)

    def _take(self, call):
        if not self.world.is_live(call.link) or self._read(call).record:
            return
        if call.generation:
            self._write(call, Claim("worker", "token", self.now, call.link.policy.idempotent))
        self.running = call
        self.started.append(call.hop.link)

    def _finish(self, call):
        attempts = [Attempt(call.link.tool, "worker", self.now)]
        if self._by_chance(0.5):
            ending = call.answered(Payload(), attempts, False)
        else:
            failure = Failure(call.link.tool, Kind.TRANSIENT, "failed")
            ending = call.failed(failure, attempts, self.now)
        if call.generation:
            if not isinstance(self._read(call).record, Claim):
                return
            self._write(call, ending)
        if isinstance(ending, Hop):
            ending = HandedOver(
                ending, self._store(call.at(ending)) if self._by_chance(0.7) else None
            )
        self._notify(ending)

    def _notify(self, notice):
        if not self._by_chance(self.trouble):
            self.notices.append(notice)
