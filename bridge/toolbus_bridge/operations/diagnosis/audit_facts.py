"""What only the audit log knows of a call: who cancelled it, and what hooks made of its end."""

import time

from toolbus.model.audit import AuditRecord
from toolbus.model.call_ids import CALL_ID, began_at
from toolbus.model.hook_marks import Did
from toolbus_bridge.model.results import timestamp
from toolbus_bridge.operations.diagnosis.call_views import CallDetail, TimelineEvent, hook_event
from toolbus_bridge.operations.diagnosis.finished import (
    SEARCH_FOR,
    CallState,
    FinishedCalls,
    hook_that,
)

_HOOKS_END_WITHIN = 10.0


async def with_audit_facts(call: CallDetail, finished: FinishedCalls) -> CallDetail:
    if call.state is CallState.CANCELLED:
        ended = call.timeline[-1]
        action, is_certain = await _cancellation(call, finished)
        if action:
            call.cancelled_by, call.in_audit = action.caller, True
            did = (
                "dropped the letter that it replays" if action.action == "drop" else "cancelled it"
            )
            said = f"{action.caller} {did}."
        elif is_certain:
            call.cancelled_by = call.caller
            said = f"Its caller, {call.caller}, cancelled it or stopped waiting."
        else:
            said = "The audit log cannot say who cancelled it."
        at = min(ended.time, timestamp(action.time)) if action else ended.time
        call.timeline.insert(-1, TimelineEvent(time=at, what="cancelled", text=said))
    call.in_audit = call.in_audit or await finished.has_record(call.id)
    return call


async def with_later_hooks(call: CallDetail, finished: FinishedCalls) -> CallDetail:
    """A call's own record has what its tool gave, which may not be what its caller got."""
    if call.timeline[-1].what != "ended" or not CALL_ID.fullmatch(call.id):
        return call

    def is_later(entry: AuditRecord) -> bool:
        is_own = entry.kind == "hook" and entry.call_id == call.id
        # If a hook has answered and no tool, the timeline was made from this very record.
        return is_own and bool(call.served_by or not hook_that(entry, Did.ANSWERED))

    ended, stop_at = began_at(call.id) + call.seconds, time.monotonic() + SEARCH_FOR
    for entry in (await finished.between(ended, ended + _HOOKS_END_WITHIN, is_later, stop_at))[0]:
        call.timeline += (hook_event(each, timestamp(entry.time)) for each in entry.hooks)
        if hook := hook_that(entry, Did.REFUSED, Did.FAILED):
            call.withheld_by = hook
            call.cause = f"{call.cause} The hook {hook} kept the outcome from its caller.".strip()
    return call


async def _cancellation(
    call: CallDetail, finished: FinishedCalls
) -> tuple[AuditRecord | None, bool]:
    """The operator's action that stopped the call, and whether it was otherwise its caller."""
    ended = began_at(call.id) + call.seconds
    action, is_certain = await finished.action_during(call.id, ended, "cancel", call.id)
    if not action and (record := await finished.record_of(call.id, ended)) and record.replay_of:
        # Nobody but operators waits for a replay, although it has its first caller's name.
        return (await finished.action_during(call.id, ended, "drop", record.replay_of))[0], False
    return action, is_certain
