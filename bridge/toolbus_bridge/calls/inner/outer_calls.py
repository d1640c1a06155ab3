"""Finds the call whose tool wants to make an inner call, and whose rights that gets.

A worker's word counts for neither. Only bridges and unconfined workers can queue a call, so one
that this bridge follows, or that stands in its queue, is authentic and under way.
"""

import contextlib
import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from toolbus.broker.step_line import Outer
from toolbus.model.codec import FormatError
from toolbus.model.envelopes import SELF_TEST, Call
from toolbus.model.names import lane_of, token
from toolbus.model.payload import Payload
from toolbus.stores.ledger import Claim, Ledger
from toolbus.stores.queues.queue import Queue
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.calls.tracking.followers import Followers
from toolbus_bridge.model.caller import Caller, Role

_SELF_TEST = Caller(SELF_TEST, (Role(SELF_TEST, ("*",)),))
"""Its own role names one tool. That is read-only, and so may call only tools that are."""


class Found(NamedTuple):
    call: Call
    who: Caller
    """Its caller, under today's rules."""


@dataclass
class OuterCalls:
    """Methods can raise BrokerError."""

    _followers: Followers
    _queue: Queue
    _ledger: Ledger
    _gate: Gate

    async def find(self, outer: Outer) -> Found | None:
        """None if it is over, or if this bridge must not act for it.

        A bridge acts for a call that it has let in, or whose caller waits here with a repeat.
        Otherwise its file must give the caller the same terms. So one without callers or hooks is
        no way round them, whichever bridge a worker turns to.
        """
        followers = self._followers.of(outer.id)
        followed = next((e.call for e in followers if e.call.link.tool == outer.tool), None)
        if not (call := followed or await self._queued(outer)):
            return None
        call = replace(call, params=Payload())
        is_own = any(e.listener or not (e.state.adopted or e.state.is_inherited) for e in followers)
        if call.caller == SELF_TEST:
            return Found(call, _SELF_TEST) if is_own else None
        who = self._gate.rules.again(call.caller, call.roles, claims=call.claims)
        if not is_own and who.terms != call.terms:
            return None
        signed_in = next((each.token for each in reversed(followers) if each.token), None)
        return Found(call, dataclasses.replace(who, token=signed_in) if signed_in else who)

    async def is_held_with(self, call: Call, claim: str) -> bool:
        """False for a worker that was taken for dead, and has woken up."""
        record = (await self._ledger.read_latest(call)).record if call.generation else None
        return record is None or (isinstance(record, Claim) and record.is_held_with(claim))

    async def _queued(self, outer: Outer) -> Call | None:
        with contextlib.suppress(FormatError):
            call = await self._queue.call_at(
                lane_of(outer.group, token(outer.tool)), outer.sequence
            )
            if call and (call.id, call.link.tool) == (outer.id, outer.tool):
                return call
        return None
