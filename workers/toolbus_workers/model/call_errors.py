"""The errors of `ctx.call`, each also of the class that a tool would raise for its kind."""

import msgspec

from toolbus.broker.signals import StepEnding
from toolbus.model import errors
from toolbus.model.errors import CallError, Kind, OutcomeUnknownError
from toolbus.model.outcomes import Failure
from toolbus_workers.model.tool import blocks_of, texts_of


class InnerToolError(CallError, errors.ToolError):
    """The inner tool's own answer that something is wrong."""

    step: tuple[str, str | int] | None = None


class InnerPermissionError(CallError, errors.PermissionDeniedError):
    pass


class InnerNotFoundError(CallError, errors.NotFoundError):
    pass


class InnerRateLimitError(CallError, errors.RateLimitError):
    only_this_call = True


class InnerTransientError(CallError, errors.TransientError):
    changed_nothing = True


_ATTRIBUTE = "_toolbus_failure"
_HARMLESS: dict[Kind, type[CallError]] = {
    Kind.PERMISSION: InnerPermissionError,
    Kind.NOT_FOUND: InnerNotFoundError,
    Kind.RATE_LIMIT: InnerRateLimitError,
    **dict.fromkeys((Kind.TRANSIENT, Kind.TIMEOUT, Kind.UNAVAILABLE), InnerTransientError),
}


def error_for(failure: Failure, tool: str, sentence: str = "", has_run: bool = False) -> CallError:
    """`failure.reason` begins with the tool's name. What `has_run` is not in doubt."""
    kind, cls = failure.kind, CallError
    if failure.safe:
        cls = _HARMLESS.get(kind, CallError)
    elif not (has_run or failure.is_half_done) or kind is Kind.OUTCOME_UNKNOWN:
        kind, cls = Kind.OUTCOME_UNKNOWN, OutcomeUnknownError
    error = cls(sentence or failure.reason, tool, kind, failure.retry_after)
    vars(error)[_ATTRIBUTE] = failure
    return error


def error_in(json: bytes, step: tuple[str, str | int], ending: StepEnding) -> InnerToolError:
    """For a result that is the tool's own error."""
    tool, text = step[0], "\n".join(texts_of(blocks_of(msgspec.json.decode(json))))
    error = InnerToolError(text, tool, None)
    error.step = step
    vars(error)[_ATTRIBUTE] = Failure(
        tool, Kind.FAILED, text, is_half_done=ending.had_effects, in_doubt=ending.erred
    )
    return error


def failure_in(error: CallError) -> Failure:
    """Its reason leaves out what a repeat would do, which need not hold for the outer call."""
    failure: Failure | None = vars(error).get(_ATTRIBUTE)
    return failure or Failure(error.tool, error.kind or Kind.FAILED, str(error))
