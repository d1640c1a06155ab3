"""What only the audit log knows of a call: whether it has a record, and who cancelled it."""

from toolbus.model.audit import AuditRecord
from toolbus.model.call_ids import began_at
from toolbus_bridge.model.results import timestamp
from toolbus_bridge.operations.diagnosis.call_views import CallDetail, TimelineEvent
from toolbus_bridge.operations.diagnosis.finished import CallState, FinishedCalls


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
