"""`/admin/calls`, and `/own/calls` for any caller, since its client's Stop may not stop a call."""

import re

from msgspec import Struct
from msgspec.structs import replace
from starlette.exceptions import HTTPException

from toolbus.model.errors import Kind
from toolbus.stores.audit_search import Position
from toolbus_bridge.access.approvals import APPROVAL_ID
from toolbus_bridge.admin.routing import FIND, SHARED_TAIL, AdminRequest, Needs, Route, parameter
from toolbus_bridge.calls.path import CallPath
from toolbus_bridge.operations.diagnosis.audit_facts import with_later_hooks
from toolbus_bridge.operations.diagnosis.call_views import CallDetail, CallSummary
from toolbus_bridge.operations.diagnosis.calls import CallInspector, CallList, Cursor
from toolbus_bridge.operations.diagnosis.finished import CallFilter, CallState, FinishedCalls
from toolbus_bridge.operations.diagnosis.inner_calls import InnerCallFinder
from toolbus_bridge.operations.diagnosis.waiting import Why

_STATES = [each.value for each in CallState if each is not CallState.UNKNOWN]
_KINDS = ["tool_error", *(each.value for each in Kind)]
_QUERY = {
    "tool": parameter("A glob, for the tool that was called or a fallback that has the call."),
    "caller": parameter("A caller's name."),
    "worker": parameter("A worker's id: the calls that it holds, or has made an attempt of."),
    "find": FIND,
    "state": parameter(f"One of {', '.join(_STATES)}."),
    "kind": parameter("An error kind, or tool_error."),
    "limit": parameter("How many live calls, and how many finished ones.", int, ge=1, le=1000),
    "cursor": parameter("That of an earlier answer, to get only what has finished since."),
}
_MISSING = {404: "There is no such call, or no record of it."}
_ENDED = parameter("The `time` of its audit record, which finds a long call in a busy log.")
_TOO_LATE = {409: "It has ended."}
_MOST_OWN = 1000
_NOT_OWN = "You have no such call under way."
_NO_SUCH_CALL = (
    "There is no such call under way, and no record of one was found. A call of risk 0 that "
    "succeeds leaves none, whether its tool or the cache answers. "
    "If the log is long, search all of it: `toolbus audit --call-id ID`."
)


@Route("GET", "/admin/calls", query=_QUERY, errors={400: "A filter is wrong."})
async def list_calls(request: AdminRequest, calls: CallInspector) -> CallList:
    """List the calls under way on all bridges, with why each waits, and those that finished."""
    query = request.filters(_QUERY)
    state = request.choice("state", _STATES)
    wanted = CallFilter(
        caller=query.get("caller", ""),
        tool=query.get("tool", ""),
        outcome=request.choice("kind", _KINDS),
        state=CallState(state) if state else None,
        worker=query.get("worker", ""),
        keywords=request.keywords,
    )
    limit, cursor = request.count("limit", 50, 1000), _cursor(query.get("cursor"))
    return await calls.matching(wanted, limit, cursor)


@Route("GET", "/admin/calls/{id}", query={"ended": _ENDED}, errors=_MISSING | SHARED_TAIL)
async def show_call(
    request: AdminRequest, calls: CallInspector, inner: InnerCallFinder, finished: FinishedCalls
) -> CallDetail:
    """Explain a call: its timeline, and why it waits or failed. Its id's last 8 digits will do."""
    return await with_later_hooks(await inner.add_to(await _named(request, calls)), finished)


async def _named(request: AdminRequest, calls: CallInspector) -> CallDetail:
    ended = request.moment("ended", 0.0)
    return _found(await calls.find(await request.call_id(calls.ids_for), ended))


@Route("POST", "/admin/calls/{id}/cancel", action="cancel", errors=_MISSING | _TOO_LATE)
async def cancel_call(request: AdminRequest, calls: CallInspector, path: CallPath) -> CallDetail:
    """Stop a call, even a write that has started. Answers with what became of it."""
    call = await _named(request, calls)
    request.result.tool = call.tool
    if call.why is Why.APPROVAL:
        return await _withdrawn(call, request, path)
    if not call.can_cancel:
        raise HTTPException(409, f"This call is no longer under way: its state is {call.state}.")
    return _noted(request, _found(await calls.cancel(call.id)))


def _noted(request: AdminRequest, call: CallDetail) -> CallDetail:
    """Tells the audit log of a call that the cancel has not stopped."""
    request.result.tool = call.tool
    if call.state is not CallState.CANCELLED:
        request.result.message = f"The call was not stopped: its state is {call.state}."
    return call


async def _withdrawn(call: CallDetail, request: AdminRequest, path: CallPath) -> CallDetail:
    if not await path.held.cancel(call.id, request.who.name):
        raise HTTPException(409, "This call no longer waits for approval.")
    cause = "Its request for approval was withdrawn."
    return replace(call, state=CallState.CANCELLED, cause=cause, advice="", why=None, until=None)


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
async def list_own_calls(request: AdminRequest, calls: CallInspector) -> OwnCalls:
    """List your own calls that are under way, oldest first."""
    found: dict[str, CallSummary] = {}
    for state in (CallState.WAITING, CallState.RUNNING):
        wanted = CallFilter(caller=request.who.name, state=state)
        listing = await calls.matching(wanted, _MOST_OWN, None)
        found |= {each.id: each for each in listing.live}
    return OwnCalls([_own(found[call_id]) for call_id in sorted(found)])


async def _own_id(request: AdminRequest, calls: CallInspector) -> dict[str, object]:
    """Refuses another caller's call, before anything is recorded or done."""
    call_id = request.path_params["id"]
    if all(each.id != call_id for each in (await list_own_calls(request, calls)).live):
        raise HTTPException(404, _NOT_OWN)
    return {"id": call_id}


@Route("POST", "/own/calls/{id}/cancel", Needs.CALLER, "cancel", _own_id, errors={404: _NOT_OWN})
async def cancel_own_call(request: AdminRequest, calls: CallInspector, path: CallPath) -> OwnCall:
    """Stop one of your own calls, even a write that has started. Answers with what became of it."""
    if APPROVAL_ID.fullmatch(request.path_params["id"]):
        return _own(await _withdrawn(await _named(request, calls), request, path))
    if call := await calls.cancel(request.path_params["id"]):
        return _own(_noted(request, call))
    raise HTTPException(404, _NOT_OWN)


def _own(call: CallSummary) -> OwnCall:
    return OwnCall(call.id, call.tool, call.state, call.began, call.seconds, call.kind)
