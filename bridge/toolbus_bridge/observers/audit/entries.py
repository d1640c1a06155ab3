"""Which calls leave a record, and what it says."""

import time
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from toolbus.model.audit import AuditRecord
from toolbus.model.envelopes import READ_BY_CALLER, TOOLS_CALL, Call, Link
from toolbus.model.errors import Kind
from toolbus.model.hook_marks import Did, HookMark
from toolbus.model.outcomes import Attempt, Failure, Outcome
from toolbus.model.policy import AUDITED, CONFIRMED_ONCE
from toolbus.model.sealed_json import JsonBytes
from toolbus.telemetry import masking, tracing
from toolbus_bridge.model import results
from toolbus_bridge.model.replies import Answer
from toolbus_bridge.observers.audit import excerpts

MAX_ATTEMPTS = 20
MAX_MESSAGE = 1000
MAX_NAME = 256
_MAX_REASON = 300
_decode = msgspec.json.Decoder().decode

R = TypeVar("R", Attempt, Failure)
Params = Mapping[str, Any] | None
"""A request's params, or None if they are large and another request brought them."""


def risk(links: tuple[Link, ...]) -> int:
    return links[0].policy.risk if len(links) == 1 else max(link.policy.risk for link in links)


def is_audited(call: Call) -> bool:
    """Whether the call leaves a record, whatever becomes of it."""
    first = call.links[0]
    # If the called tool was skipped, its risk is not known here.
    return call.method in READ_BY_CALLER and (
        first.policy.risk >= AUDITED
        or first.tool != call.tool
        or risk(call.links) >= CONFIRMED_ONCE
        or bool(call.replay_of or call.hooks)
    )


def has_start(call: Call) -> bool:
    """Whether the call leaves a record before it runs, in case its bridge is killed."""
    for link in call.links:
        if link.policy.risk >= CONFIRMED_ONCE or not link.policy.idempotent or call.decision:
            return is_audited(call)
    return False


def has_end(call: Call, outcome: Outcome) -> bool:
    if is_audited(call) or (not outcome.answer and outcome.failure.kind is Kind.PERMISSION):
        return True
    return call.method in READ_BY_CALLER and risk(call.links[: outcome.link + 1]) >= AUDITED


def has_failed(call: Call, outcome: Outcome) -> bool:
    """Whether it ended in an error, be that the tool's own."""
    if not outcome.answer or outcome.is_rpc_error:
        return call.method in READ_BY_CALLER
    return outcome.is_error


def given(call: Call, params: JsonBytes | None) -> Params:
    decoded: Params = _decode(bytes(params) if params else call.params.json)
    return decoded


def so_far(call: Call, params: Params) -> AuditRecord:
    """A call under way, with what its earlier links did."""
    entry, arguments = start(call, params), _arguments(call, params)
    entry.attempts = _with_scrubbed_reasons(call.hop.attempts, call, arguments)
    entry.failures = _with_scrubbed_reasons(call.hop.failures, call, arguments)
    return entry


def start(call: Call, params: Params) -> AuditRecord:
    return _entry("start", call, _arguments(call, params), call.links)


def end(kind: str, call: Call, params: Params, outcome: Outcome) -> AuditRecord:
    arguments = _arguments(call, params)
    entry = _entry(kind, call, arguments, call.links[: outcome.link + 1])
    entry.seconds = max(0.0, outcome.ended - call.accepted)
    attempts = outcome.attempts
    entry.cost = outcome.cost
    if len(attempts) > MAX_ATTEMPTS:
        entry.attempts_left_out = len(attempts) - MAX_ATTEMPTS
        attempts = attempts[: MAX_ATTEMPTS // 2] + attempts[-MAX_ATTEMPTS // 2 :]
    if len(attempts) > 1 or not outcome.answer or (attempts and attempts[0].reason):
        attempts = _with_scrubbed_reasons(attempts, call, arguments)
    entry.attempts = attempts
    if (failures := outcome.failures) and (outcome.answer or _say_more_than_a_message(failures)):
        entry.failures = _with_scrubbed_reasons(failures, call, arguments)
    if not outcome.answer:
        entry.outcome, entry.safe = outcome.failure.kind.value, outcome.failure.safe
        entry.message = _scrubbed(results.sentence(outcome), call, arguments, MAX_MESSAGE)
        return entry
    entry.served_by, entry.served_version = outcome.tool, outcome.version
    entry.cached = outcome.cache_age is not None
    entry.outcome = "tool_error" if outcome.is_error else "success"
    return entry


def hooked(answer: Answer, marks: tuple[HookMark, ...], params: Params) -> AuditRecord:
    """What hooks made of an outcome. The call's own record has what the tool gave."""
    call, outcome = answer.call, answer.outcome
    entry = _entry("hook", call, _arguments(call, params), call.links[: outcome.link + 1])
    entry.hooks = marks
    if answer.json is not None:
        entry.outcome = "tool_error" if outcome.is_error else "success"
    else:
        entry.outcome = outcome.failure.kind.value
        if marks[-1].did in (Did.REFUSED, Did.FAILED):  # It is masked, and quotes no tool.
            entry.message = excerpts.text(results.sentence(outcome), MAX_MESSAGE)
    return entry


def _entry(kind: str, call: Call, arguments: Params, reached: tuple[Link, ...]) -> AuditRecord:
    first = call.links[0]
    entry = AuditRecord(
        time.time(),
        kind,
        excerpts.text(call.caller, MAX_NAME),
        call.method,
        call.tool,
        first.version if first.tool == call.tool else "",
        call.id,
        risk(reached),
    )
    if arguments is not None:
        is_marked = len(call.links) > 1 or first.policy.sensitive
        sensitive = call.sensitive if is_marked else ()
        entry.arguments, entry.arguments_bytes = excerpts.arguments(arguments, sensitive)
    if call.decision:
        entry.decision, entry.decided_by = call.decision, excerpts.text(call.decided_by, MAX_NAME)
    entry.approval, entry.hooks, entry.parent = call.approval, call.hooks, call.parent
    if call.replay_of:
        entry.replay_of = call.replay_of
        entry.replayed_by = excerpts.text(call.replayed_by, MAX_NAME)
    if call.trace:
        entry.trace_id = tracing.trace_id(call.trace) or ""
    return entry


def _say_more_than_a_message(failures: tuple[Failure, ...]) -> bool:
    return len(failures) > 1 or any(e.stopped or e.evidence or e.is_half_done for e in failures)


def _arguments(call: Call, params: Params) -> Params:
    if params is None:
        return None
    if call.method == TOOLS_CALL:
        return params.get("arguments") or {}
    return {name: params[name] for name in ("name", "uri", "arguments") if params.get(name)}


def _with_scrubbed_reasons(items: tuple[R, ...], call: Call, arguments: Params) -> tuple[R, ...]:
    return tuple(
        replace(each, reason=_scrubbed(each.reason, call, arguments, _MAX_REASON)) for each in items
    )


def _scrubbed(text: str, call: Call, arguments: Params, most: int) -> str:
    """Without the arguments, nothing says which words of the text are secret."""
    if not text or arguments is None:
        return ""
    return excerpts.text(masking.scrubbed(text, arguments, call.sensitive), most)
