"""`/admin/calls`."""

import re

from starlette.exceptions import HTTPException

from toolbus.model.errors import Kind
from toolbus.stores.audit_search import Position
from toolbus_bridge.admin.routes.audit import checked_query, choice
from toolbus_bridge.admin.routing import SHARED_TAIL, AdminRequest, Route, parameter
from toolbus_bridge.operations.diagnosis.calls import Cursor
from toolbus_bridge.operations.diagnosis.finished import CallFilter
from toolbus_bridge.operations.diagnosis.views import CallDetail, CallList, CallState, Why

_STATES = [each.value for each in CallState if each is not CallState.UNKNOWN]
_KINDS = ["tool_error", *(each.value for each in Kind)]
_QUERY = {
    "tool": parameter("A glob, for the tool that was called or a fallback that has the call."),
    "caller": parameter("A caller's name."),
    "state": parameter(f"One of {', '.join(_STATES)}."),
    "kind": parameter("An error kind, or tool_error."),
    "limit": parameter("How many live calls, and how many finished ones.", int, ge=1, le=1000),
    "cursor": parameter("That of an earlier answer, to get only what has finished since."),
}
_NO_SUCH_CALL = (
    "There is no such call under way, and no record of one was found. A call of risk 0 that "
    "succeeds leaves none. `toolbus audit --call-id ID` searches a long log to its end."
)


async def list_calls(asked: AdminRequest) -> CallList:
    """List the calls under way on all bridges, with why each waits, and those that finished."""
    query = checked_query(asked, _QUERY)
    state = choice(query, "state", _STATES)
    wanted = CallFilter(
        caller=query.get("caller", ""),
        tool=query.get("tool", ""),
        outcome=choice(query, "kind", _KINDS),
        state=CallState(state) if state else None,
    )
    limit, cursor = asked.count("limit", 50, 1000), _cursor(query.get("cursor"))
    return await asked.bridge.calls.matching(wanted, limit, cursor)


async def show_call(asked: AdminRequest) -> CallDetail:
    """Explain a call: its timeline, and why it waits or failed. Its id's last 8 digits will do."""
    calls = asked.bridge.calls
    return _found(await calls.find(await asked.call_id(calls.ids_for)))


async def cancel_call(asked: AdminRequest) -> CallDetail:
    """Stop a call, even a write that has started. Answers with what became of it."""
    call = await show_call(asked)
    if call.why is Why.APPROVAL:
        advice = f"An approver refuses it with `toolbus approvals deny {call.id}`."
        raise HTTPException(409, f"This call has not been accepted yet. {advice}")
    if not call.can_cancel:
        raise HTTPException(409, f"This call is no longer under way: its state is {call.state}.")
    return _found(await asked.bridge.calls.cancel(call.id))


def _found(call: CallDetail | None) -> CallDetail:
    if call is None:
        raise HTTPException(404, _NO_SUCH_CALL)
    return call


def _cursor(given: str | None) -> Cursor | None:
    if not given:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,18})\.([0-9]{1,6})\.([0-9]{1,14})", given)):
        raise HTTPException(400, "cursor must be the `cursor` of an earlier answer.")
    return Cursor(Position(int(match[1]), int(match[2])), int(match[3]) / 1000)


_MISSING = {404: "There is no such call, or no record of it."}
ROUTES = [
    Route("GET", "/admin/calls", list_calls, query=_QUERY, errors={400: "A filter is wrong."}),
    Route("GET", "/admin/calls/{id}", show_call, errors=_MISSING | SHARED_TAIL),
    Route(
        "POST",
        "/admin/calls/{id}/cancel",
        cancel_call,
        action="cancel",
        errors=_MISSING | {409: "It has ended, or waits for approval."},
    ),
]
