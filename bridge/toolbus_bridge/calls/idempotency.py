"""Idempotency keys: a repeat follows the first call instead of starting another."""

import time
from dataclasses import dataclass
from typing import Any

from toolbus.broker.connection import persist
from toolbus.model.batches import is_sent_again
from toolbus.model.bounds import too_deep
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError, Cause, FullError, Kind
from toolbus.model.fingerprints import fingerprint
from toolbus.model.outcomes import Outcome
from toolbus.model.sealed_json import JsonBytes
from toolbus.stores.keys import Keyed, KeyReading, Keys, key_name
from toolbus.stores.ledger import Ledger
from toolbus_bridge.calls.inner import step_keys
from toolbus_bridge.calls.tracking.followers import Followers
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.remedies import lack_of
from toolbus_bridge.model.request import Request


@dataclass
class IdempotencyKeys:
    keys: Keys
    ledger: Ledger
    followers: Followers

    async def use(self, call: Call, params: JsonBytes, key: str, request: Request) -> Call:
        """The call that the key names, which is `call` if the key is free."""
        name = key_name(call.caller, call.tool, key)
        ours = Keyed(call, fingerprint(request.sent_arguments))
        by = min(call.deadline, time.time() + call.link.policy.max_wait)
        try:
            return await persist(lambda: self._first_call(name, ours, params, request), by)
        except FullError:
            raise RefusedError.disk_full() from None
        except BrokerError:
            raise _not_looked_up(call) from None

    async def earlier_call(
        self, call: Call, key: str, arguments: dict[str, Any], by: float
    ) -> Call | None:
        """The call that began with this key and these arguments, unless it surely did not run."""
        name = key_name(call.caller, call.tool, key)
        try:
            keyed = (await persist(lambda: self.keys.find(name), by)).keyed
            if keyed is None or too_deep(arguments) or keyed.fingerprint != fingerprint(arguments):
                return None
            outcome = await persist(lambda: self.followers.recorded(keyed.call), by)
        except BrokerError:
            raise _not_looked_up(call) from None
        return None if outcome and _is_void(keyed.call, outcome, call) else keyed.call

    async def _first_call(
        self, name: str, ours: Keyed, params: JsonBytes, request: Request
    ) -> Call:
        generation = ours.call.generation = await self.ledger.generation()
        if loss := self._possible_loss(ours.call.caller, generation, request):
            keyed = (await self.keys.find(name)).keyed
            if keyed and not await self._is_free(keyed, ours, params):
                return keyed.call
            raise RefusedError(Kind.OUTCOME_UNKNOWN, loss, never_ran=False, cause=Cause.KEY_LOST)
        found = KeyReading(None, 0)
        while found.keyed is None or await self._is_free(found.keyed, ours, params):
            try:
                if await self.keys.point(name, ours, found.revision):
                    return ours.call
            except FullError:
                # A full disk refuses every write, but a repeat needs none.
                if found.revision or not (await self.keys.find(name)).keyed:
                    raise
            found = await self.keys.find(name)
        return found.keyed.call

    def _possible_loss(self, caller: str, generation: str, request: Request) -> str | None:
        """Why the key may have been forgotten, so that one that is free proves nothing."""
        if request.parent:
            return step_keys.loss_of_records(request.parent.call, generation)
        if (sent := request.first_sent) and not self.keys.terms(caller, generation).covers(sent):
            return "may have run under an idempotency key that has expired or was lost"
        return None

    async def _is_free(self, keyed: Keyed, ours: Keyed, params: JsonBytes) -> bool:
        """A key is free if its call did not run, lacked a credential, or is a batch's to repeat."""
        if keyed.fingerprint != ours.fingerprint:
            reason = "was first called with other arguments under this idempotency key"
            refusal = RefusedError(Kind.VALIDATION, reason)
            raise step_keys.other_arguments() if ours.call.parent else refusal
        if keyed.call.id == ours.call.id:
            return False
        outcome = await self.followers.recorded(keyed.call)
        if outcome is None and keyed.call.deadline < time.time():
            outcome = await self.followers.settle(keyed.call, params)
        if outcome is None or not _is_void(keyed.call, outcome, ours.call):
            return False
        step_keys.go_on_from(keyed.call, outcome, ours.call)
        return True


def _is_void(earlier: Call, outcome: Outcome, call: Call) -> bool:
    if call.parent:
        return step_keys.may_run_again(earlier, outcome, call)
    return outcome.never_ran or lack_of(outcome) is not None or is_sent_again(earlier, outcome)


def _not_looked_up(call: Call) -> RefusedError:
    reason = "could not look up its idempotency key, because the broker is away"
    kind = Kind.TRANSIENT if call.is_safe_to_repeat else Kind.OUTCOME_UNKNOWN
    return RefusedError(kind, reason, retry_after=5.0, never_ran=False, cause=Cause.BROKER)
