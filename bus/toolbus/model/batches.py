"""What a bridge and a program that sends many calls, such as `toolbus batch`, agree on."""

from msgspec import Struct

BATCH = "toolbus/batch"
"""In a request's `_meta`, true if its caller sends again whatever did not run."""
FIRST_SENT = "toolbus/first-sent"
"""In the `_meta` of a repeat, the KeyTerms from before the first request with its key."""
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
