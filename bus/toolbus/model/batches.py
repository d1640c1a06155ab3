"""What a bridge and a program that sends many calls, such as `toolbus batch`, agree on."""

from msgspec import Struct

from toolbus.model.envelopes import Call
from toolbus.model.errors import RETRIED, Cause, Kind
from toolbus.model.outcomes import Outcome

BATCH = "toolbus/batch"
"""In a request's `_meta`, true if its caller sends again whatever did not run."""
FIRST_SENT = "toolbus/first-sent"
"""In the `_meta` of a repeat, the KeyTerms from before the first request with its key."""
MAY_PASS = RETRIED | {Kind.UNAVAILABLE}
_CLOCKS_MAY_DIFFER = 300.0


class KeyTerms(Struct, frozen=True):
    """How a caller's idempotency keys are kept at one moment."""

    scope: str
    """Differs for another caller or bus, and once the broker has lost its data or was restored."""
    at: float
    """In Unix seconds, by a bridge's clock."""
    keep: float
    """`keep_keys`, in seconds."""

    def covers(self, earlier: "KeyTerms") -> bool:
        """Whether every key that was used since `earlier` is surely still known."""
        keep = min(self.keep, earlier.keep)
        keep -= min(_CLOCKS_MAY_DIFFER, keep / 10)
        return self.scope == earlier.scope and self.at < earlier.at + keep


class OwnKeys(Struct):
    caller: str
    terms: KeyTerms


def is_sent_again(call: Call, outcome: Outcome) -> bool:
    """Whether a batch will repeat the call. Then its key is free, and it leaves no dead letter.

    The two go together, or a replay and the batch could each take effect.
    """
    if not call.in_batch or outcome.answer:
        return False
    is_safe = all(each.safe for each in outcome.failures)
    return outcome.never_ran or (is_safe and outcome.failure.kind in MAY_PASS)


def cause_for_batch(call: Call, outcome: Outcome) -> str:
    failure = outcome.failure
    was_tried = not outcome.never_ran and failure.cause != Cause.BROKER
    return Cause.PASSING if was_tried and is_sent_again(call, outcome) else failure.told_cause
