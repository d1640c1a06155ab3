"""The ways in which a call fails, and the exceptions by which a tool says which one it was."""

import contextlib
import re
import time
from collections.abc import Iterator
from contextvars import ContextVar
from email.utils import mktime_tz, parsedate_tz
from enum import StrEnum


class Kind(StrEnum):
    """Why a call has no answer. Agents see it as `error.kind` in the result's `_meta`."""

    VALIDATION = "validation"
    PERMISSION = "permission"
    NOT_FOUND = "not_found"
    TRANSIENT = "transient"
    RATE_LIMIT = "rate_limit"
    TIMEOUT = "timeout"
    UNAVAILABLE = "unavailable"
    FAILED = "failed"
    CANCELLED = "cancelled"
    OUTCOME_UNKNOWN = "outcome_unknown"
    STILL_RUNNING = "still_running"
    """Ends a request, but not its call."""


class Cause(StrEnum):
    """What a failure's kind leaves open, for a program that decides whether to call again."""

    BUSY = "busy"
    PAUSED = "paused"
    BROKER = "broker"
    """The broker was away, or gave no word in time. A repeat with the key learns more."""
    BUDGET = "budget"
    ROLE = "role"
    APPROVAL = "approval"
    HOOK_APPROVAL = "hook_approval"
    """A hook wants this very call approved. Others of its tool may need no approval."""
    HOOK = "hook"
    """A hook has failed, or has said "not now". A repeat with the key gets what is owed."""
    PASSING = "passing"
    """The tool was tried, and met a fault that may pass. Its key is free again."""
    KEY_LOST = "key_lost"


RETRIED = frozenset({Kind.TRANSIENT, Kind.RATE_LIMIT, Kind.TIMEOUT})
FALL_BACK = RETRIED | {Kind.NOT_FOUND, Kind.UNAVAILABLE, Kind.FAILED}


class ToolError(Exception):
    """The tool's own answer that something is wrong. The agent gets the message as it is."""


class PermissionDeniedError(Exception):
    """The caller may not do this. Nothing was changed, and the call ends here."""


class NotFoundError(Exception):
    """What was asked for is not here. Nothing was changed, and a fallback may have it."""


class TransientError(Exception):
    """A fault that may pass.

    A tool that is not idempotent is tried again only if it says `changed_nothing=True`.
    """

    def __init__(self, message: str = "", changed_nothing: bool = False) -> None:
        super().__init__(message)
        self.changed_nothing = changed_nothing


class RateLimitError(Exception):
    """A service refused for now, before anything changed. Every worker on that limit slows down.

    `retry_after` is in seconds, or is a Retry-After header as it came. With `only_this_call`,
    the tool's other calls go on, as they should if they name other sites or accounts.
    """

    only_this_call = False

    def __init__(
        self,
        message: str = "",
        retry_after: float | str | None = None,
        *,
        only_this_call: bool = False,
    ) -> None:
        super().__init__(message)
        self.only_this_call = only_this_call
        seconds = _seconds_in(retry_after) if isinstance(retry_after, str) else retry_after
        self.retry_after = None if seconds is None else max(0.0, float(seconds))


class CallError(Exception):
    """A `ctx.call` gave no result. The message is the sentence that an agent would have got.

    Where one of the classes above fits, the error is of that class too.
    """

    def __init__(
        self, message: str, tool: str, kind: Kind | None, retry_after: float | None = None
    ) -> None:
        Exception.__init__(self, message)
        self.tool, self.retry_after = tool, retry_after
        self.kind = kind
        """None for the tool's own error."""


class OutcomeUnknownError(CallError):
    """The inner call may have taken effect. It stays so, however often the outer tool runs."""


def _seconds_in(header: str) -> float | None:
    """Retry-After holds seconds or a date. Anything else says nothing."""
    if re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)?", header.strip()):
        return float(header)
    with contextlib.suppress(ValueError, OverflowError):
        if date := parsedate_tz(header):
            return mktime_tz(date) - time.time()
    return None


class SetupError(Exception):
    """Something that a person must fix before a process can start. The message says what."""


_quotes_values = ContextVar("quotes_values", default=True)


class RefusedValueError(SetupError):
    """A setting has a value that it cannot take, which may be a secret under the wrong key."""

    def __init__(self, requirement: str, given: str) -> None:
        super().__init__(requirement)
        self.requirement, self.given = requirement, given

    def __str__(self) -> str:
        quoted = f", not {self.given}" if _quotes_values.get() else ""
        return f"{self.requirement}{quoted}."


@contextlib.contextmanager
def refused_values_hidden() -> Iterator[None]:
    """In this block no RefusedValueError quotes its value, so no text made from one does."""
    token = _quotes_values.set(False)
    try:
        yield
    finally:
        _quotes_values.reset(token)


class BrokerError(Exception):
    """The broker did not confirm a request, which may still have taken effect."""


class NotStoredError(BrokerError):
    """A request that certainly had no effect."""


class FullError(NotStoredError):
    """The queue or the broker's disk has no room."""


class DeniedError(NotStoredError):
    """The broker's permissions do not allow a request."""
