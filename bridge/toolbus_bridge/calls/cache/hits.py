"""Makes a caller's own answer of a result in the cache."""

import time
from dataclasses import dataclass

from toolbus.model.errors import BrokerError
from toolbus.model.outcomes import Outcome
from toolbus.model.payload import Payload
from toolbus.stores.cache import Cache, CacheEntry
from toolbus.stores.ledger import Ledger
from toolbus_bridge.calls.dispatcher import Dispatcher
from toolbus_bridge.calls.idempotency import IdempotencyKeys
from toolbus_bridge.calls.submission import Submission
from toolbus_bridge.model.events import CacheHit, Events
from toolbus_bridge.model.replies import Reply


@dataclass
class Hits:
    _cache: Cache
    _ledger: Ledger
    _keys: IdempotencyKeys
    _dispatcher: Dispatcher
    _events: Events

    async def answer(self, submission: Submission, entry: CacheEntry) -> Reply | None:
        """None if the request has a key, and its outcome cannot be kept for that."""
        request, call, now = submission.request, submission.call, time.time()
        outcome = Outcome(0, call.tool, call.link.version, now, Payload(entry.result))
        outcome.cache_age = max(0.0, now - entry.ended)
        if submission.key:
            # The ending comes first, so whoever finds the call under its key finds it ended.
            if not await self._record(submission, outcome):
                return None
            first = await self._keys.use(call, submission.params, submission.key, request)
            if first.id != call.id:
                return await self._dispatcher.join(submission, first)
        self._events.tell_soon(CacheHit(call, submission.params, outcome))
        answer = await self._dispatcher.finisher.answer(call, outcome, keep=True)
        answer.may_be_no_object = submission.tool.wraps_result
        return answer

    async def _record(self, submission: Submission, outcome: Outcome) -> bool:
        assert outcome.answer
        call, take_room = submission.call, self._cache.take_room
        party = (call.tool, call.caller)
        if not (take_room(party, len(outcome.answer.json), "ledger") and take_room(party)):
            return False
        try:
            call.generation = await self._ledger.generation()
            await self._ledger.write(call, outcome, 0)
        except BrokerError:
            return False
        return True
