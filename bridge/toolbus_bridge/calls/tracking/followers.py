"""All the calls that this bridge follows."""

import time

from msgspec.structs import replace

from toolbus.broker.notices import Notice
from toolbus.broker.signals import CallerBack
from toolbus.model.envelopes import Call
from toolbus.model.names import tool_scope
from toolbus.model.outcomes import Outcome
from toolbus.model.sealed_json import JsonBytes
from toolbus.stores.queues.queue import Ticket
from toolbus_bridge.calls.tracking import machine
from toolbus_bridge.calls.tracking.finisher import Finisher
from toolbus_bridge.calls.tracking.follower import Follower, FollowerParts
from toolbus_bridge.calls.tracking.state import Interest
from toolbus_bridge.model.events import Ended, Events, LetGo, Overheard


class Followers:
    def __init__(
        self, process: str, parts: FollowerParts, finisher: Finisher, events: Events
    ) -> None:
        self._process = process
        self._parts = parts
        self._finisher = finisher
        self._events = events
        self._by_call: dict[str, list[Follower]] = {}
        self._background = finisher.background

    def hear(self, call_id: str, notice: Notice) -> None:
        for follower in self._by_call.get(call_id, ()):
            follower.hear(notice)
        if isinstance(notice, Outcome) and not self._has_first_follower(call_id):
            self._events.tell(Overheard(call_id, notice))

    def of(self, call_id: str) -> list[Follower]:
        return self._by_call.get(call_id, [])

    def all(self) -> list[Follower]:
        return [each for followers in self._by_call.values() for each in followers]

    def add(self, call: Call, params: JsonBytes | None, adopted: bool = False) -> Follower:
        """A new follower, which the caller must run until it has an outcome."""
        if adopted:
            call.seal()  # In place, since whoever has read it from the broker still refers to it.
            call = replace(call, bridge=self._process)
        follower = Follower(
            self._parts, machine.begin(call, adopted, time.time()), params, self._ended
        )
        # A repeat can find a call before its first request has got this far.
        followers = self._by_call.setdefault(call.id, [])
        followers.insert(len(followers) if adopted else 0, follower)
        return follower

    def inherit(self, call: Call, parked: Ticket) -> None:
        """Take the place of the dead bridge that parked this call."""
        if not self._has_first_follower(call.id):
            call.seal()
            state = machine.inherit(replace(call, bridge=self._process), parked, time.time())
            follower = Follower(self._parts, state, None, self._ended)
            self._by_call.setdefault(call.id, []).insert(0, follower)
            self.continue_alone(follower)

    def continue_alone(self, follower: Follower) -> None:
        """Go on following a call for which no request waits."""
        follower.listener = None
        if follower in self.of(follower.call.id):
            alone = self._background.spawn(self._run_alone(follower))
            self._finisher.rooms.arguments.keep_for(alone)  # The follower has the arguments.

    def let_go(self, follower: Follower) -> None:
        """Stop following a call that has no outcome yet."""
        self._drop(follower)
        if not follower.state.adopted:
            self._events.tell(LetGo(follower.call, follower.params))

    def supersede(self, call_id: str) -> None:
        """A repeat waits for this call now, so the requests that followed it have no more say."""
        for follower in self.of(call_id):
            if follower.state.interest is Interest.ATTEMPT_ONLY:
                # The repeat's bridge says so too, but its word can be overtaken by our last one.
                self._background.spawn(self.welcome_back(follower.call))
            follower.want(Interest.SUPERSEDED)

    async def welcome_back(self, call: Call) -> None:
        """Tell the call's worker that somebody waits again."""
        for link in call.links:
            await self._parts.signals.send(tool_scope(link.tool), CallerBack(call.key_at(link)))

    async def settle(self, call: Call, params: JsonBytes | None, cancel: bool = False) -> Outcome:
        """The outcome of a call from another request, which is overdue or is to be cancelled."""
        follower = self.add(call, params, adopted=True)
        if cancel:
            follower.want(Interest.NONE)
        try:
            outcome = await follower.run()
            assert isinstance(outcome, Outcome)
            return outcome
        finally:
            self.continue_alone(follower)

    async def recorded(self, call: Call) -> Outcome | None:
        """The outcome that the ledger has, following hand-overs."""
        return await self._parts.ledger.outcome(call)

    async def close(self) -> None:
        """Let cancellations and dead letters go out. Any other bridge can follow the rest."""
        await self._background.finish(1)
        await self._background.cancel()
        self._events.flush()
        for follower in self.all():
            if not follower.state.adopted:
                self._events.tell(LetGo(follower.call, follower.params))

    async def _run_alone(self, follower: Follower) -> None:
        if await follower.run() is None:
            self._drop(follower)

    def _has_first_follower(self, call_id: str) -> bool:
        """Whether the request that began the call, or what it left behind, follows it here."""
        return call_id in self._by_call and not self._by_call[call_id][0].state.adopted

    def _drop(self, follower: Follower) -> None:
        followers = self._by_call[call_id := follower.call.id]
        followers.remove(follower)
        follower.leave_line()
        if not followers:
            del self._by_call[call_id]

    def _ended(self, follower: Follower, outcome: Outcome) -> None:
        call, state = follower.call, follower.state
        self._drop(follower)
        is_second_hand = self._has_first_follower(call.id)
        origin = (state.adopted, is_second_hand, state.is_inherited)
        self._events.tell_soon(Ended(call, follower.params, outcome, *origin))
        # A worker's outcome can come while the bridge is ending the call without it.
        for each in () if outcome.answer or is_second_hand else follower.unread_outcomes:
            self._events.tell(Overheard(call.id, each))
        if call.params.key or not outcome.answer:
            self._finisher.tidy(follower, outcome)
