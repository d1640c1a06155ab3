"""What a tool's answer or exception means: the table of error kinds, from the tool's side."""

import dataclasses
import functools
import logging
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from toolbus.model import errors
from toolbus.model.bounds import MAX_MESSAGE, MAX_PAYLOAD
from toolbus.model.envelopes import TOOLS_CALL
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Failure
from toolbus.model.payload import NO_JSON
from toolbus.model.tools.schemas import Schema
from toolbus.telemetry.masking import hidden, hide_credentials, hide_too
from toolbus_workers.model.call_errors import InnerToolError, failure_in
from toolbus_workers.model.keyring import LackError
from toolbus_workers.model.library import INTERNAL_ERROR, rpc_error
from toolbus_workers.model.no_token import NoTokenError, RefusedWriteError
from toolbus_workers.model.tool import (
    ToolAnswer,
    UnavailableError,
    UnclearError,
    UnusableResultError,
    printable,
    text_answer,
)
from toolbus_workers.runtime.failures import (
    FromInnerCall,
    LimitedAlone,
    NoToken,
    Unclear,
    classify,
    described,
    passing_fault,
)
from toolbus_workers.runtime.job import Job
from toolbus_workers.runtime.service_errors import ServiceError

log = logging.getLogger(__name__)

_MAX_REASON = 1000
_LONGEST_WORD = 200


def judge_exception(job: Job, error: BaseException) -> ToolAnswer | Failure:
    said = f" ({_quoted(error).rstrip('.')})" if str(error) else ""
    match error:
        case errors.CallError():
            return _judge_inner(job, [error])
        case BaseExceptionGroup() if inner := list(_inner_errors(error)):
            return _judge_inner(job, inner)
        case LackError(lack=lack, changed_nothing=False) if not job.policy.may_run_again:
            return Failure(job.link.tool, Kind.PERMISSION, lack.reason, safe=False, lack=lack)
        case RefusedWriteError():
            return Failure(job.link.tool, Kind.PERMISSION, str(error), safe=False)
        case errors.ToolError() if job.call.method != TOOLS_CALL:
            return rpc_error(INTERNAL_ERROR, printable(error, _MAX_REASON))
        case errors.ToolError():
            text = printable(error, MAX_PAYLOAD // 8)
            return judge_answer(job, text_answer(text, is_error=True))
        case LackError(lack=lack):
            return replace(job.failure(Kind.PERMISSION, lack.reason), lack=lack)
        case BaseExceptionGroup() if lacks := error.subgroup(LackError):
            # As an unexpected error, it would start a fallback under another account.
            return judge_exception(job, lacks.exceptions[0])
        case NoTokenError(retry_after=seconds):
            fault = job.failure(Kind.TRANSIENT, f"hit a temporary fault{said}", seconds)
            return NoToken(*astuple(fault))
        case errors.PermissionDeniedError():
            return job.failure(Kind.PERMISSION, f"refused permission{said}")
        case errors.NotFoundError():
            return job.failure(Kind.NOT_FOUND, f"did not find what was asked for{said}")
        case errors.RateLimitError(retry_after=seconds):
            fault = job.failure(Kind.RATE_LIMIT, f"was rate limited{said}", seconds)
            return LimitedAlone(*astuple(fault)) if error.only_this_call else fault
        case errors.TransientError():
            ended = job.failure if error.changed_nothing else job.interrupted
            fault = ended(Kind.TRANSIENT, f"hit a temporary fault{said}")
            return Unclear(*astuple(fault)) if isinstance(error, UnclearError) else fault
        case UnavailableError():
            return job.failure(Kind.UNAVAILABLE, _quoted(error))
        case UnusableResultError():
            reason = f"ran, but {_quoted(error)}"
            return Failure(job.link.tool, Kind.FAILED, reason, safe=job.policy.may_run_again)
        case _ if passing := passing_fault(error):
            # Not its repr, in which aiohttp has the request's headers.
            log.warning("%s raised %s%s.", job.link.tool, type(error).__name__, said)
            return _judge_fault(job, passing)
        case _:
            # The text of an exception that nobody expected is for the log, not for a model.
            log.error("%s raised an exception.", job.link.tool, exc_info=error)
            reason = described(error)
            params = msgspec.json.decode(job.call.params.json) or {}  # Large ones are not at hand.
            failure = classify(error, params.get("arguments"))
            return failure(job.link.tool, Kind.FAILED, reason, safe=job.policy.may_run_again)


def _inner_errors(error: BaseException) -> Iterator[errors.CallError]:
    if isinstance(error, errors.CallError):
        yield error
    for each in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        yield from _inner_errors(each)


def _judge_inner(job: Job, inner: list[errors.CallError]) -> ToolAnswer | Failure:
    """The tool has let these pass, so it has not said that it changed nothing itself."""
    error = max(inner, key=lambda each: each.kind is Kind.OUTCOME_UNKNOWN)
    cause, is_safe = failure_in(error), job.policy.may_run_again
    still_open = [e for e in map(failure_in, inner) if not any(e is one for one in job.passed)]
    in_doubt = tuple(call_id for each in still_open for call_id in each.in_doubt)
    if isinstance(error, InnerToolError) and _is_all_that_happened(job, error):
        answer = text_answer(printable(error, MAX_PAYLOAD // 8), is_error=True)
        return dataclasses.replace(answer, passed_on=in_doubt)
    kind = error.kind or Kind.FAILED
    # The outer call's arguments were right, nobody has cancelled it, and it may not be repeatable.
    if kind in (Kind.VALIDATION, Kind.CANCELLED) or not (is_safe or kind is Kind.OUTCOME_UNKNOWN):
        kind = Kind.FAILED
    reason = f"stopped at its call of {error.tool} ({_quoted(cause.reason).rstrip('.')})"
    if not still_open:
        reason += " after it had acted on that failure, so a replay would end the same way"
    failure = FromInnerCall(job.link.tool, kind, reason, is_safe)
    failure.in_doubt = in_doubt
    if is_safe:
        failure.retry_after, failure.advice = cause.retry_after, cause.advice
    return failure


def _is_all_that_happened(job: Job, error: InnerToolError) -> bool:
    """Whether the caller is no worse off than if it had called that step itself."""
    has_others = job.has_unseen_run or job.effects.keys() - {error.step}
    is_half_done = not job.policy.idempotent and (has_others or failure_in(error).is_half_done)
    return job.call.method == TOOLS_CALL and not is_half_done


def _judge_fault(job: Job, fault: ServiceError) -> Failure:
    """Even a refused request proves nothing, since the function may have had an effect before."""
    is_safe = job.policy.may_run_again
    kind = fault.meaning.kind if is_safe else Kind.OUTCOME_UNKNOWN
    return Failure(job.link.tool, kind, fault.reason, is_safe, fault.meaning.retry_after)


def judge_answer(job: Job, answer: ToolAnswer) -> ToolAnswer | Failure:
    if (size := len(answer.json)) > MAX_MESSAGE:
        raise UnusableResultError(
            f"its result of {size / 2**20:.1f} MiB is over the limit of {MAX_PAYLOAD >> 20} MiB"
        )
    policy = job.policy
    if answer.is_error and policy.retry_if_error_matches:
        text = _error_text(msgspec.json.decode(answer.json))
        matches = any(re.search(pattern, text) for pattern in policy.retry_if_error_matches)
        if matches and (policy.idempotent or policy.matched_errors_changed_nothing):
            hide = hide_credentials if job.tool.needs else hide_too
            hide(answer.secrets)
            return job.failure(Kind.TRANSIENT, f"hit a temporary fault ({_quoted(text)})")
    if job.call.hop.failures and not answer.is_error and job.call.output_schema != NO_JSON:
        structured = msgspec.json.decode(answer.json).get("structuredContent")
        if problems := _schema(bytes(job.call.output_schema)).problems(structured):
            called, job.attempts.answered_for_another_schema = job.call.tool, True
            raise UnusableResultError(f"its result does not fit that of {called} ({problems})")
    return answer


def _quoted(said: object) -> str:
    """A tool's words, for a reason that is logged and stored. They are masked before the cut."""
    words = hidden(printable(said, 2 * _MAX_REASON))
    if len(words) <= _MAX_REASON:
        return words
    # Half of an address or a number would get past a hook that redacts whole ones.
    end = words.rfind(" ", _MAX_REASON - _LONGEST_WORD, _MAX_REASON + 1)
    return words[: end if end > 0 else _MAX_REASON]


def _error_text(error: dict[str, Any]) -> str:
    blocks = [block for block in error.get("content", []) if isinstance(block, dict)]
    texts = [error.get("message"), *(block.get("text") for block in blocks)]
    return " ".join(text for text in texts if isinstance(text, str))[:10_000]


@functools.lru_cache(maxsize=256)
def _schema(json: bytes) -> Schema:
    return Schema(msgspec.json.decode(json))
