"""`/own/calls`: any caller can find and stop its own calls, since its client's Stop may not."""

from msgspec import Struct
from starlette.exceptions import HTTPException

from toolbus_bridge.admin.routing import AdminRequest, Needs, Route
from toolbus_bridge.operations.diagnosis.call_views import CallSummary
from toolbus_bridge.operations.diagnosis.calls import CallInspector
from toolbus_bridge.operations.diagnosis.finished import CallFilter, CallState
from toolbus_bridge.operations.diagnosis.waiting import Why

_MOST = 1000
_NOT_FOUND = "You have no such call under way."


class OwnCall(Struct):
    """Less than an operator sees, since why a call waits can tell of other callers."""

    id: str
    tool: str
    state: CallState
    began: str
    seconds: float
    kind: str | None
    """Of a failure: an error kind, or `tool_error`."""


class OwnCalls(Struct):
    live: list[OwnCall]


@Route("GET", "/own/calls", Needs.CALLER)
async def list_calls(request: AdminRequest, calls: CallInspector) -> OwnCalls:
    """List your own calls that are under way, oldest first."""
    found: dict[str, CallSummary] = {}
    for state in (CallState.WAITING, CallState.RUNNING):
        wanted = CallFilter(caller=request.who.name, state=state)
        listing = await calls.matching(wanted, _MOST, None)
        found |= {each.id: each for each in listing.live if each.why is not Why.APPROVAL}
    return OwnCalls([_own(found[call_id]) for call_id in sorted(found)])


async def _own_id(request: AdminRequest, calls: CallInspector) -> dict[str, object]:
    """Refuses another caller's call, before anything is recorded or done."""
    call_id = request.path_params["id"]
    if all(each.id != call_id for each in (await list_calls(request, calls)).live):
        raise HTTPException(404, _NOT_FOUND)
    return {"id": call_id}


@Route("POST", "/own/calls/{id}/cancel", Needs.CALLER, "cancel", _own_id, errors={404: _NOT_FOUND})
async def cancel_call(request: AdminRequest, calls: CallInspector) -> OwnCall:
    """Stop one of your own calls, even a write that has started. Answers with what became of it."""
    if call := await calls.cancel(request.path_params["id"]):
        return _own(call)
    raise HTTPException(404, _NOT_FOUND)


def _own(call: CallSummary) -> OwnCall:
    return OwnCall(call.id, call.tool, call.state, call.began, call.seconds, call.kind)
