"""What is left to do when a call has an outcome: fetch its result, and tidy up after it."""

import asyncio
import contextlib
import logging
import math
import time

from msgspec.structs import replace

from toolbus.concurrency.background import Background
from toolbus.concurrency.room import NoRoomError, Rooms
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError, Kind
from toolbus.model.outcomes import Failure, Outcome
from toolbus.stores.dead_letters import DeadLetters
from toolbus.stores.payloads import PayloadGoneError, Payloads
from toolbus_bridge.calls.affinity import Affinity
from toolbus_bridge.calls.delivered import DeliveredResults
from toolbus_bridge.calls.resource_links import ResourceLinks
from toolbus_bridge.calls.tracking.follower import Follower
from toolbus_bridge.model.replies import Answer

log = logging.getLogger(__name__)

_TIME_TO_REPEAT = 15.0
"""A caller is told to ask again only if it has this long to, since a late repeat would run."""


class Finisher:
    def __init__(
        self,
        payloads: Payloads,
        delivered: DeliveredResults,
        letters: DeadLetters,
        affinity: Affinity,
        links: ResourceLinks,
        rooms: Rooms,
    ) -> None:
        self.background = Background()
        self.rooms = rooms
        self._payloads = payloads
        self._delivered = delivered
        self._letters = letters
        self._affinity = affinity
        self._links = links
        self._tidying: dict[str, asyncio.Task[None]] = {}

    async def answer(
        self, call: Call, outcome: Outcome, keep: bool, is_for_caller: bool = True
    ) -> Answer:
        """Without `keep`, nobody will ask again."""
        kept_until = math.inf if call.has_key else outcome.ended + call.repeat_window
        answer = await self._fetch(call, outcome, kept_until if keep and is_for_caller else 0)
        if not (keep or call.has_key):
            self._delivered.drop(answer)
        if outcome.instance and not answer.is_still_running:
            answer.state_lost = await self._affinity.conclude(call, outcome, is_for_caller)
        return answer

    def tidy(self, follower: Follower, outcome: Outcome) -> None:
        """Write the dead letter if it is ours to write, and remove the call's stored params."""
        call_id = follower.call.id
        task = self._tidying[call_id] = self.background.spawn(self._tidy(follower, outcome))
        task.add_done_callback(lambda _: self._tidying.pop(call_id, None))

    async def _fetch(self, call: Call, outcome: Outcome, kept_until: float) -> Answer:
        """Until `kept_until`, the same request sent again would get this outcome."""
        if not outcome.answer:
            # Whoever hears of a failure and then looks for its dead letter should find it.
            if tidying := self._tidying.get(call.id):
                seconds = min(0.2, max(0.02, call.deadline - time.time()))
                await asyncio.wait([tidying], timeout=seconds)
            return Answer(call, outcome)
        try:
            if outcome.answer.key:
                by = max(call.deadline, time.time() + 5)
                size = self._payloads.size_of(outcome.answer)
                seconds, spare = by - time.time(), kept_until - 2 * _TIME_TO_REPEAT - time.time()
                seconds = min(seconds, spare) if spare > 0 else seconds
                await self.rooms.results.take(call.caller, call.tool, size, seconds)
                # A slow network must not hold up an answer that is due. A later request may wait.
                now = time.time()
                async with asyncio.timeout(by - now if now < call.deadline else None):
                    json = await self._payloads.unpack(outcome.answer, by)
            else:
                json = bytes(outcome.answer.json)
        except (PayloadGoneError, BrokerError, NoRoomError, TimeoutError) as error:
            safe = call.is_safe_to_repeat
            kind = Kind.TRANSIENT if safe else Kind.OUTCOME_UNKNOWN
            reason = "ran, but its result could not be fetched"
            is_only_late = isinstance(error, NoRoomError | TimeoutError)
            if is_only_late and time.time() < kept_until - _TIME_TO_REPEAT:
                kind, reason, safe = Kind.STILL_RUNNING, f"{reason} yet", True
            lost = Failure(outcome.tool, kind, reason, safe)
            return Answer(call, replace(outcome, answer=None, failures=(*outcome.failures, lost)))
        if b'"uri"' in json:
            await self._links.note(call, outcome, json)
        return Answer(call, outcome, json)

    async def _tidy(self, follower: Follower, outcome: Outcome) -> None:
        state = follower.state
        # With the ledger, the dead letter is for whoever wrote the ending.
        is_ours = state.ended_here or not state.call.generation
        if is_ours and state.was_accepted and not outcome.answer:
            log.warning("%s %s.", outcome.failure.tool, outcome.failure.reason)
            with contextlib.suppress(BrokerError):
                await follower.packed()
            await self._letters.consider(follower.call, outcome, patience=60)
        if state.is_inherited:
            return  # Its first bridge may only be frozen, and would send the call again.
        with contextlib.suppress(BrokerError):  # The sweep finds what this leaves.
            await self._payloads.remove(follower.call.params)
