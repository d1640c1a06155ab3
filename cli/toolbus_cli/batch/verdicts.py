"""What a bridge's reply means for a line of a batch. Codes decide, and never sentences."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import msgspec
from mcp_types import INVALID_PARAMS

from toolbus.model.batches import MAY_PASS
from toolbus.model.errors import Cause, Kind
from toolbus_cli.rpc import Response, RpcError

_CALL_META = "toolbus/call"
_LONGEST_MESSAGE = 2000


class Next(Enum):
    WAIT = "The tool has no room for the call now, or is paused. That is no fault."
    RETRY = "Something is away. It may come back, so the batch keeps trying for a while."
    PUT_OFF = "This line met a fault that may pass. The other lines of its tool go first."
    ASK = "This line needs an approver. The other lines of its tool may not."
    STOP_TOOL = "No line of this tool can run until somebody acts."
    STOP = "No line at all can."


@dataclass
class Ended:
    result: msgspec.Raw | None = None
    error: dict[str, Any] | None = None
    ran: float | None = None
    """For how many seconds the tool did, if it gave an answer."""


@dataclass
class NotEnded:
    next: Next
    reason: str
    may_have_run: bool
    retry_after: float = 0.0


class _Failure(msgspec.Struct):
    kind: str
    never_ran: bool = False
    cause: str | None = None
    retry_after: float = 0.0


class _CallMeta(msgspec.Struct):
    id: str | None = None
    run_seconds: float = 0.0
    safe: bool = False
    error: _Failure | None = None
    credential: Any = None


class _Meta(msgspec.Struct):
    call: _CallMeta = msgspec.field(name=_CALL_META, default_factory=_CallMeta)


class _Result(msgspec.Struct, rename="camel"):
    """The rest of it stays unparsed."""

    meta: _Meta = msgspec.field(name="_meta", default_factory=_Meta)
    content: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    is_error: Any = False
    result_type: str = "complete"

    @property
    def text(self) -> str:
        try:
            blocks = msgspec.json.decode(self.content, type=list[dict[str, Any]])
        except (ValueError, RecursionError):
            return ""
        return " ".join(str(each["text"]) for each in blocks if "text" in each)[:_LONGEST_MESSAGE]


def verdict_on(response: Response, was_in_doubt: bool) -> Ended | NotEnded:
    """`was_in_doubt` says that an earlier request with the same key may have run."""
    if response.error:
        return _on_rpc_error(response.error, was_in_doubt)
    result = msgspec.json.decode(response.result, type=_Result)
    call = result.meta.call
    if call.error:
        return _on_failure(call, call.error, result.text, was_in_doubt)
    if result.result_type != "complete":
        message = "It asked a question, which a batch cannot answer. It may have taken effect."
        return Ended(error=_error(Kind.OUTCOME_UNKNOWN, message, call, safe=False))
    error = _tool_error(result.text, call, was_in_doubt) if result.is_error else None
    return Ended(response.result, error, call.run_seconds)


def _error(kind: str, message: str, call: _CallMeta, safe: bool) -> dict[str, Any]:
    return {"kind": kind, "message": message, "call": call.id, "safe": safe}


def _tool_error(message: str, call: _CallMeta, was_in_doubt: bool) -> dict[str, Any]:
    # A hook may have answered a repeat by itself, which says nothing of the first request.
    return _error("tool_error", message, call, call.safe and not was_in_doubt)


def _on_rpc_error(error: RpcError, was_in_doubt: bool) -> Ended | NotEnded:
    if not (isinstance(error.data, dict) and _CALL_META in error.data):
        # It is the bridge's own, such as that for a tool which has lost its last worker.
        return NotEnded(Next.RETRY, error.message, may_have_run=error.code != INVALID_PARAMS)
    call = msgspec.convert(error.data[_CALL_META], _CallMeta)
    told = _tool_error(error.message, call, was_in_doubt) | {"code": error.code}
    return Ended(None, told | {"data": error.data.get("data")}, call.run_seconds)


def _on_failure(
    call: _CallMeta, failure: _Failure, message: str, was_in_doubt: bool
) -> Ended | NotEnded:
    if step := _next_step(failure, lacks_credential=call.credential is not None):
        is_void = failure.never_ran or failure.cause == Cause.PASSING
        return NotEnded(step, message, not is_void, failure.retry_after)
    kind, safe = failure.kind, call.safe
    # A refusal shows that the key is free, but not that it was never lost. Arguments that do not
    # fit would have stopped the earlier request too, and a cancellation is its own outcome.
    if was_in_doubt and failure.never_ran and kind not in (Kind.VALIDATION, Kind.CANCELLED):
        kind, safe = Kind.OUTCOME_UNKNOWN, False
        message = f"An earlier request may have run it. Its repeat was refused: {message}"
    return Ended(error=_error(kind, message, call, safe))


def _next_step(failure: _Failure, lacks_credential: bool) -> Next | None:
    """None if the failure is the line's outcome."""
    if failure.cause in (Cause.BUDGET, Cause.KEY_LOST):
        return Next.STOP
    if failure.cause in (Cause.ROLE, Cause.APPROVAL):
        return Next.STOP_TOOL
    if failure.cause == Cause.HOOK_APPROVAL:
        return Next.ASK
    if lacks_credential and failure.kind != Kind.OUTCOME_UNKNOWN:
        return Next.STOP_TOOL
    if failure.cause == Cause.BROKER:
        return Next.RETRY
    if failure.cause in (Cause.HOOK, Cause.PASSING):
        return Next.PUT_OFF
    if failure.kind == Kind.STILL_RUNNING:
        return Next.WAIT
    if failure.never_ran and failure.cause in (Cause.BUSY, Cause.PAUSED):
        return Next.WAIT
    if failure.never_ran and failure.kind in MAY_PASS:
        return Next.RETRY if failure.kind == Kind.UNAVAILABLE else Next.PUT_OFF
    return None
