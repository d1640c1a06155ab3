"""Idempotency keys: a repeat follows the first call instead of starting another."""

import time
from typing import Any

from toolbus.broker.connection import persist
from toolbus.bus import Bus
from toolbus.model.bounds import too_deep
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError, FullError, Kind
from toolbus.model.fingerprints import fingerprint
from toolbus.stores.keys import Found, Keyed, key_name
from toolbus_bridge.calls.tracking.follower import Follower
from toolbus_bridge.calls.tracking.followers import Following
from toolbus_bridge.model.refusal import RefusedError

STILL_UNDER_WAY = "is still under way (the same idempotency key will get its outcome)"


async def use_key(
    bus: Bus, following: Following, call: Call, params: bytes, key: str, arguments: dict[str, Any]
) -> Follower:
    """A follower for the call that the key names, which is `call` if the key is free."""
    name, ours = key_name(call.caller, call.tool, key), Keyed(call, fingerprint(arguments))

    async def first_call() -> Call:
        call.generation = await bus.ledger.generation()
        found = Found(None, 0)
        while True:
            if found.keyed is None or await is_free(found.keyed):
                try:
                    if await bus.keys.point(name, ours, found.revision):
                        return call
                except FullError:
                    # A full disk refuses every write, but a repeat needs none.
                    if found.revision or not (await bus.keys.find(name)).keyed:
                        raise
            else:
                return found.keyed.call
            found = await bus.keys.find(name)

    async def is_free(keyed: Keyed) -> bool:
        """A key is free again once its call has certainly ended without running."""
        if keyed.fingerprint != ours.fingerprint:
            reason = "was first called with other arguments under this idempotency key"
            raise RefusedError(Kind.VALIDATION, reason)
        if keyed.call.id == call.id:
            return False
        outcome = await following.recorded(keyed.call)
        if outcome is None and keyed.call.deadline < time.time():
            outcome = await following.settle(keyed.call, params)
        return outcome is not None and outcome.never_ran

    try:
        first = await persist(
            first_call, min(call.deadline, time.time() + call.link.policy.max_wait)
        )
    except FullError:
        raise RefusedError(Kind.UNAVAILABLE, "found the broker's disk full", 5.0) from None
    except BrokerError:
        raise _not_looked_up(call) from None
    if first.id == call.id:
        return following.follower(call, params)
    return following.follower(first, params, adopted=True)


async def earlier_call(
    bus: Bus, following: Following, call: Call, key: str, arguments: dict[str, Any]
) -> Call | None:
    """The call that began with this key and these arguments, unless it certainly did not run."""
    try:
        keyed = (await bus.keys.find(key_name(call.caller, call.tool, key))).keyed
        if keyed is None or too_deep(arguments) or keyed.fingerprint != fingerprint(arguments):
            return None
        outcome = await following.recorded(keyed.call)
    except BrokerError:
        raise _not_looked_up(call) from None
    return None if outcome and outcome.never_ran else keyed.call


def _not_looked_up(call: Call) -> RefusedError:
    reason = "could not look up its idempotency key, because the broker is away"
    kind = Kind.TRANSIENT if call.is_safe_to_repeat else Kind.OUTCOME_UNKNOWN
    return RefusedError(kind, reason, retry_after=5.0, never_ran=False)
