"""The errors of `ctx.call`, each also of the class that a tool would raise for its kind."""

from toolbus.model import errors
from toolbus.model.envelopes import Failure
from toolbus.model.errors import CallError, Kind, OutcomeUnknownError


class InnerToolError(CallError, errors.ToolError):
    """The inner tool's own answer that something is wrong."""


class InnerPermissionError(CallError, errors.PermissionDeniedError):
    pass


class InnerNotFoundError(CallError, errors.NotFoundError):
    pass


class InnerRateLimitError(CallError, errors.RateLimitError):
    only_this_call = True


class InnerTransientError(CallError, errors.TransientError):
    changed_nothing = True


_HARMLESS: dict[Kind, type[CallError]] = {
    Kind.PERMISSION: InnerPermissionError,
    Kind.NOT_FOUND: InnerNotFoundError,
    Kind.RATE_LIMIT: InnerRateLimitError,
    **dict.fromkeys((Kind.TRANSIENT, Kind.TIMEOUT, Kind.UNAVAILABLE), InnerTransientError),
}


def error_for(tool: str, failure: Failure) -> CallError:
    """`failure.reason` is the whole sentence."""
    kind, cls = failure.kind, CallError
    if failure.safe:
        cls = _HARMLESS.get(kind, CallError)
    elif not failure.is_half_done or kind is Kind.OUTCOME_UNKNOWN:
        kind, cls = Kind.OUTCOME_UNKNOWN, OutcomeUnknownError
    error = cls(failure.reason, tool, kind, failure.retry_after)
    error.in_doubt = failure.in_doubt
    return error
