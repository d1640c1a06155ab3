"""What only the audit log knows of a call: whether it has a record, and who cancelled it."""

from toolbus.model.envelopes import began_at
from toolbus_bridge.model.results import timestamp
from toolbus_bridge.operations.diagnosis.call_views import CallDetail, TimelineEvent
from toolbus_bridge.operations.diagnosis.finished import CallState, FinishedCalls


async def with_audit_facts(call: CallDetail, finished: FinishedCalls) -> CallDetail:
    if call.state is CallState.CANCELLED:
        ended = call.timeline[-1]
        action, is_certain = await finished.cancellation(call.id, began_at(call.id) + call.seconds)
        if action:
            call.cancelled_by, call.in_audit = action.caller, True
            said = f"{action.caller} cancelled it."
        elif is_certain:
            call.cancelled_by = call.caller
            said = f"Its caller, {call.caller}, cancelled it or stopped waiting."
        else:
            said = "The audit log cannot say who cancelled it."
        at = min(ended.time, timestamp(action.time)) if action else ended.time
        call.timeline.insert(-1, TimelineEvent(time=at, what="cancelled", text=said))
    call.in_audit = call.in_audit or await finished.has_record(call.id)
    return call
