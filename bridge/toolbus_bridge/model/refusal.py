"""A request that ends in the bridge, before anything is published for it."""

import time

from toolbus.model.envelopes import Call, Failure, Outcome
from toolbus.model.errors import Kind


class RefusedError(Exception):
    def __init__(
        self,
        kind: Kind,
        reason: str,
        retry_after: float | None = None,
        never_ran: bool = True,
        advice: str = "",
    ) -> None:
        """`never_ran` is False if an earlier request with the same key may have run."""
        super().__init__(reason)
        self._kind = kind
        self._retry_after = retry_after
        self._advice = advice
        self.never_ran = never_ran

    def outcome(self, call: Call) -> Outcome:
        safe = self._kind is not Kind.OUTCOME_UNKNOWN
        failure = Failure(call.tool, self._kind, str(self), safe, self._retry_after, self._advice)
        version = call.link.version if call.link.tool == call.tool else ""
        return Outcome(
            0, call.tool, version, time.time(), failures=(failure,), never_ran=self.never_ran
        )


class StillRunningError(RefusedError):
    """The caller will wait no longer for now. Its call goes on, and a repeat joins it."""

    def __init__(self, call: Call) -> None:
        reason = f"is still under way after {time.time() - call.accepted:.0f} s"
        super().__init__(Kind.STILL_RUNNING, reason, never_ran=False)
        self.call = call
