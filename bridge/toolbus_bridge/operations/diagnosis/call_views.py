"""A call's record, or its present state, as an operator is shown it."""

import time
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from toolbus.broker.inquiries import Live
from toolbus.model.audit import AuditRecord
from toolbus.model.call_ids import CALL_ID, began_at
from toolbus.model.errors import Kind
from toolbus.model.evidence import Evidence
from toolbus.model.hook_marks import Did, HookMark
from toolbus.model.outcomes import Attempt
from toolbus_bridge.access.approvals import Approval, Status
from toolbus_bridge.model.results import timestamp
from toolbus_bridge.operations.diagnosis.finished import (
    CallState,
    hook_that,
    is_half_done,
    state_of,
)
from toolbus_bridge.operations.diagnosis.waiting import Reason, Why

_LOOK_AT_TOOL = "See how the tool is now: `toolbus status {tool}`."
_SEE_REQUEST = "See its request for approval: `toolbus approvals show {}`."
_ADVICE: dict[str, str] = {
    Kind.VALIDATION: "The caller must correct its arguments.",
    Kind.PERMISSION: "Check the caller's roles.",
    Kind.FAILED: "See whether other calls fail alike: `toolbus calls --tool {tool} --kind failed`.",
    Kind.OUTCOME_UNKNOWN: "Find out whether it took effect before anything repeats it.",
    **dict.fromkeys((Kind.TRANSIENT, Kind.TIMEOUT, Kind.RATE_LIMIT), _LOOK_AT_TOOL),
    Kind.UNAVAILABLE: _LOOK_AT_TOOL,
}
_HOOK_DID = {
    Did.REFUSED: "refused it",
    Did.FAILED: "failed",
    Did.ANSWERED: "answered in the tool's place",
    Did.CHANGED_ARGUMENTS: "changed its arguments",
    Did.ASKED_FOR_APPROVAL: "asked for approval",
    Did.DROPPED_FALLBACK: "dropped the fallback {}",
    Did.CHANGED_RESULT: "changed its result",
}


class CallSummary(Struct, kw_only=True):
    """A call. One that waits for approval goes by the id of its request for approval."""

    id: str
    tool: str
    caller: str
    state: CallState
    began: str
    seconds: float
    """What it took, or has taken so far."""
    cause: str = ""
    """In a sentence: why it waits or failed, where it runs, or which fallback served it."""
    advice: str = ""
    """What an operator can do about it."""
    why: Why | None = None
    limit: str | None = None
    """Whose turn it waits for: `tool.<name>`, `limit.<name>` or `caller.<name>`."""
    until: str | None = None
    """When the wait should be over, if that is known."""
    kind: str | None = None
    """Of a failure: an error kind, or `tool_error`."""
    served_by: str | None = None
    """The tool that has the call now, or that answered it."""
    in_doubt: bool = False
    """It has no answer, and may have taken effect."""
    half_done: bool = False
    """It failed after some of its inner calls took effect, or may have. `cause` names them."""
    dead_letter: bool = False
    needs_force: bool = False
    """A replay of its dead letter could repeat an effect."""
    approval: str | None = None
    """The id of its request for approval, if it needed one and that is known."""
    parent: str | None = None
    """For an inner call, the id of the call whose tool made it."""
    depth: int = 0
    """In a list that nests, how many of the calls before it are its ancestors."""


class TimelineEvent(Struct, kw_only=True):
    """One line of a call's timeline."""

    time: str
    what: str
    """`began`, `hook`, `attempt`, `fallback`, `waiting`, `cancelled`, `gap` or `ended`."""
    text: str
    tool: str | None = None
    worker: str | None = None
    seconds: float | None = None
    kind: str | None = None
    """Set if this is a failure."""
    evidence: Evidence | None = None
    """Its masked message and traceback, or what its server wrote."""


class CallDetail(CallSummary, kw_only=True):
    """A call, with all that is known of it."""

    version: str = ""
    arguments: Any = None
    """Masked and cut as in the audit log. Null if they are not at hand."""
    arguments_cut: bool = False
    timeline: list[TimelineEvent] = []
    deadline: str | None = None
    bridge: str | None = None
    """Null for a live call that no bridge follows."""
    cost: float = 0.0
    trace_id: str | None = None
    trace_url: str | None = None
    can_cancel: bool = False
    cancelled_by: str | None = None
    """An operator, or the call's own caller. Null also if the audit log cannot say who it was."""
    in_audit: bool = False
    """A record of it was found in the audit log."""
    withheld_by: str | None = None
    """The hook that gave its caller an error in place of its outcome."""
    parent_tool: str | None = None
    """Null also if the parent has left no record."""
    replay_of: str | None = None
    """The id of the call whose dead letter it replays."""
    inner_calls: list[CallSummary] = []
    """Nested, oldest first. One of depth 0 whose `parent` is another call is a replayed call's."""
    warnings: list[str] = []
    """What `inner_calls` may lack, and why."""


def of_live(live: Live, reason: Reason) -> CallSummary:
    began = began_at(live.id)
    return CallSummary(
        id=live.id,
        tool=live.tool,
        caller=live.caller,
        state=CallState.WAITING if reason.why else CallState.RUNNING,
        began=timestamp(began),
        seconds=_rounded(time.time() - began),
        cause=reason.cause,
        advice=reason.advice,
        why=reason.why,
        limit=reason.limit,
        until=timestamp(reason.until) if time.time() < reason.until < 1e11 else None,
        served_by=live.link,
        parent=live.parent or None,
    )


def of_approval(approval: Approval, parent: str = "") -> CallSummary:
    """A request for approval, as the call that it stands for."""
    by_hook = approval.reason and f"a hook asked for it ({approval.reason.rstrip('.')})"
    since = by_hook or f"{approval.tool} has risk {approval.risk}"
    pending = CallSummary(
        id=approval.id,
        tool=approval.tool,
        caller=approval.caller,
        state=CallState.WAITING,
        began=timestamp(approval.asked),
        seconds=_rounded(time.time() - approval.asked),
        cause=f"Waits for a person's approval, since {since}.",
        advice=f"Have an approver decide: `toolbus approvals approve {approval.id}`.",
        why=Why.APPROVAL,
        until=timestamp(approval.expires),
        approval=approval.id,
        parent=parent or None,
    )
    if approval.status is Status.PENDING:
        return pending
    state, kind, cause = _what_became_of(approval)
    advice = _SEE_REQUEST.format(approval.id)
    settled = replace(pending, state=state, kind=kind, cause=cause, advice=advice)
    if state is CallState.WAITING:
        return settled
    seconds = _rounded(approval.changed_at - approval.asked)
    return replace(settled, seconds=seconds, why=None, until=None)


def _what_became_of(approval: Approval) -> tuple[CallState, Kind | None, str]:
    approved = f"Approved by {approval.by}"
    match approval.status:
        case Status.APPROVED:
            return CallState.WAITING, None, f"{approved}, but it has not run yet."
        case Status.SPENT:
            used = f"used by call {approval.spent_on}, of which no record was found"
            return CallState.UNKNOWN, None, f"{approved}, and {used}."
        case Status.WITHDRAWN:
            said = f"Its request for approval was withdrawn by {approval.withdrawn_by}"
            return CallState.CANCELLED, Kind.CANCELLED, f"{said}. It did not run."
        case Status.DENIED:
            said = f"Denied by {approval.by}"
        case _:
            said = f"{approved}, but not used in time" if approval.by else "Nobody decided in time"
    return CallState.FAILED, Kind.PERMISSION, f"{said}. It did not run."


def of_record(entry: AuditRecord, has_letter: bool, needs_force: bool) -> CallSummary:
    state = state_of(entry)
    advice = _advice(entry, has_letter, needs_force)
    if has_letter:
        command = f"toolbus dead replay {entry.call_id}{' --force' * needs_force}"
        advice += f" If it should still run, replay it: `{command}`."
    return CallSummary(
        id=entry.call_id,
        tool=entry.tool,
        caller=entry.caller,
        state=state,
        began=timestamp(began_at(entry.call_id)),
        seconds=_rounded(entry.seconds or 0.0),
        cause=_cause(entry, state),
        advice=advice.strip(),
        kind=entry.outcome if state in (CallState.FAILED, CallState.CANCELLED) else None,
        served_by=entry.served_by or None,
        in_doubt=_is_in_doubt(entry),
        half_done=is_half_done(entry),
        dead_letter=has_letter,
        needs_force=needs_force,
        approval=entry.approval or None,
        parent=entry.parent or None,
    )


def _advice(entry: AuditRecord, has_letter: bool, needs_force: bool) -> str:
    if is_half_done(entry):
        if needs_force:
            return "Nothing was undone. A replay could repeat an effect, so see its steps first."
        return f"Nothing was undone.{' A replay goes on where it stopped.' * has_letter}"
    if hook := hook_that(entry, Did.REFUSED):
        return f"If such calls should be allowed, change the hook {hook}."
    if hook := hook_that(entry, Did.FAILED):
        return f"Mend the hook {hook}. The bridge's log says more."
    advice = _ADVICE.get(entry.outcome, "").format(tool=entry.tool)
    if entry.approval and entry.outcome == Kind.PERMISSION and not entry.decision:
        advice = _SEE_REQUEST.format(entry.approval)
    if (needs_force or _is_in_doubt(entry)) and entry.outcome != Kind.OUTCOME_UNKNOWN:
        advice += f" {_ADVICE[Kind.OUTCOME_UNKNOWN]}"
    return advice


def _is_in_doubt(entry: AuditRecord) -> bool:
    is_unsafe = entry.safe is False and not is_half_done(entry)
    return is_unsafe or entry.outcome == Kind.OUTCOME_UNKNOWN


def _cause(entry: AuditRecord, state: CallState) -> str:
    if state is CallState.UNKNOWN:
        return "No bridge has recorded how it ended."
    if hook := hook_that(entry, Did.ANSWERED):
        how = " with an error" * (entry.outcome != "success")
        return f"The hook {hook} answered{how}, so {entry.tool} did not run."
    if entry.cached:
        return f"The cache answered, so {entry.tool} did not run."
    if entry.outcome == "tool_error":
        return f"{entry.served_by} answered with an error of its own, which only its caller saw."
    if state is not CallState.SUCCEEDED:
        return _failure(entry)
    if entry.failures and (first := entry.failures[0]):
        return f"{entry.served_by} stood in, since {first.tool} {first.reason or first.kind}."
    return ""


def _failure(entry: AuditRecord) -> str:
    """The record's message without its last clause, which is advice for the model."""
    what = entry.message.rpartition("; ")[0]
    if not entry.message:  # Without the arguments at hand, it could not be masked.
        is_cancelled = state_of(entry) is CallState.CANCELLED
        what = f"{entry.tool} was cancelled" if is_cancelled else entry.outcome.replace("_", " ")
    if is_half_done(entry):  # Its message names the steps.
        return f"{what}." if entry.message else f"{what}; some of its steps may have run."
    # In an older record of this kind, only that clause says whether it may have taken effect.
    if not what or (entry.safe is None and entry.outcome == Kind.FAILED):
        return f"{entry.message.removesuffix('.') or entry.outcome}."
    return f"{what}; it may have taken effect." if _is_in_doubt(entry) else f"{what}."


def in_detail(
    summary: CallSummary, entry: AuditRecord, trace_url: str, current: Sequence[Attempt] = ()
) -> CallDetail:
    """`current` are the attempts that a worker has made, and has not yet reported."""
    attempts = [*entry.attempts, *current]
    is_linked = trace_url and entry.trace_id
    return CallDetail(
        **asdict(summary),
        version=entry.version,
        arguments=entry.arguments,
        arguments_cut=bool(entry.arguments_bytes),
        timeline=_timeline(summary, entry, attempts),
        bridge=entry.bridge or None,
        cost=entry.cost or sum(each.cost for each in attempts),
        trace_id=entry.trace_id or None,
        trace_url=trace_url.replace("{trace_id}", entry.trace_id) if is_linked else None,
        in_audit=bool(entry.number),
        replay_of=entry.replay_of or None,
    )


def hook_event(mark: HookMark, at: str) -> TimelineEvent:
    said = f"The hook {mark.hook} {_HOOK_DID[mark.did].format(mark.fallback)}."
    return TimelineEvent(time=at, what="hook", text=said)


def _timeline(
    summary: CallSummary, entry: AuditRecord, attempts: list[Attempt]
) -> list[TimelineEvent]:
    decided = f" ({entry.decision} by {entry.decided_by})" if entry.decided_by else ""
    said = f"{summary.caller} called {summary.tool}{decided}."
    events, at = [TimelineEvent(time=summary.began, what="began", text=said)], summary.began
    events += (hook_event(each, at) for each in entry.hooks)
    is_live = summary.state in (CallState.WAITING, CallState.RUNNING)
    # The failure of the last link is the call's own, and hands nothing over.
    handed_over = entry.failures if is_live or entry.served_by else entry.failures[:-1]
    chain = [*(each.tool for each in entry.failures), summary.served_by]
    numbered = list(enumerate(attempts, 1))
    for failure, onward in zip(handed_over, chain[1:], strict=False):
        while numbered and numbered[0][1].tool == failure.tool:
            number, attempt = numbered.pop(0)
            events.append(_attempt(entry, number, attempt, is_running=False))
            at = timestamp(attempt.started + attempt.seconds)
        said = f"{failure.tool} {failure.reason or 'failed'}, so {onward} took over."
        events.append(
            TimelineEvent(
                time=at,
                what="fallback",
                text=said,
                tool=onward,
                kind=failure.kind,
                evidence=failure.evidence,
            )
        )
    events += (_attempt(entry, number, attempt, is_live) for number, attempt in numbered)
    if entry.outcome == "tool_error" and events[-1].what == "attempt":
        events[-1].text = f"{events[-1].text.removesuffix('.')} with an error."
        events[-1].kind = entry.outcome
    if entry.attempts_left_out:
        last = [each for each in events if each.what == "attempt"][len(entry.attempts) // 2 - 1]
        said = f"Attempts that are left out here: {entry.attempts_left_out}."
        events.insert(events.index(last) + 1, TimelineEvent(time=last.time, what="gap", text=said))
    if summary.state is CallState.WAITING:
        events.append(
            TimelineEvent(time=timestamp(time.time()), what="waiting", text=summary.cause)
        )
    elif not is_live and summary.state is not CallState.UNKNOWN:
        began = began_at(summary.id) if CALL_ID.fullmatch(summary.id) else entry.time
        ended = timestamp(began + (entry.seconds or 0.0))
        succeeded = "Answered from the cache." if entry.cached else "Succeeded."
        said = summary.cause if summary.kind else succeeded
        events.append(TimelineEvent(time=ended, what="ended", text=said, kind=summary.kind))
        if entry.failures and not entry.served_by:
            events[-1].evidence = entry.failures[-1].evidence
    return events


def _attempt(entry: AuditRecord, number: int, attempt: Attempt, is_running: bool) -> TimelineEvent:
    number += entry.attempts_left_out if 2 * number > len(entry.attempts) else 0
    is_running = is_running and attempt.kind is None and not attempt.seconds
    how = attempt.reason or ("failed" if attempt.kind else "runs" if is_running else "answered")
    # Nobody timed an attempt whose worker was lost.
    seconds = time.time() - attempt.started if is_running else attempt.seconds or None
    return TimelineEvent(
        time=timestamp(attempt.started),
        what="attempt",
        text=f"Attempt {number}: {attempt.tool} {how}.",
        tool=attempt.tool,
        worker=attempt.worker or None,
        seconds=seconds and _rounded(seconds),
        kind=attempt.kind,
        evidence=attempt.evidence,
    )


def _rounded(seconds: float) -> float:
    return round(max(0.0, seconds), 3)
