"""`/admin/approvals` and `/admin/consents`."""

import bisect
from typing import Any

from msgspec import UNSET, Raw, Struct, UnsetType
from starlette.exceptions import HTTPException

from toolbus.model.names import TOOL_NAME
from toolbus_bridge.access.approvals import Approval, State
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.admin.routing import (
    ARGUMENTS_GONE,
    BAD_LIMIT,
    LIMIT,
    AdminRequest,
    Needs,
    Route,
    parameter,
)
from toolbus_bridge.model.results import timestamp

_MISSING = {404: "No such call waits for this caller's approval."}
_DECIDED = _MISSING | {
    403: "The caller may not decide on this call.",
    409: "It has been approved or denied already.",
}


class ApprovalView(Struct):
    """Its arguments are not masked."""

    id: str
    caller: str
    tool: str
    version: str
    risk: int
    state: State
    asked: str
    expires: str
    arguments: Any = UNSET


class ApprovalList(Struct):
    approvals: list[ApprovalView]
    unreadable: list[str] | UnsetType = UNSET


@Route("GET", "/admin/approvals", Needs.APPROVER, query={"limit": LIMIT}, errors=BAD_LIMIT)
async def list_pending(request: AdminRequest, gate: Gate) -> ApprovalList:
    """The calls that wait for approval, oldest first. Large arguments are left out."""
    limit, waiting, unreadable = request.count("limit", 100, 1000), list[Approval](), []
    async for each in gate.approvals.each():
        if not isinstance(each, Approval):
            unreadable.append(str(each))
        elif each.is_open and each.state is State.PENDING and _may_see(request, gate, each):
            bisect.insort(waiting, each, key=lambda approval: approval.asked)
            del waiting[limit:]
    shown = [_view(e, e.state, UNSET if e.arguments.key else e.arguments.json) for e in waiting]
    return ApprovalList(shown, unreadable or UNSET)


@Route("GET", "/admin/approvals/{id}", Needs.APPROVER, errors=_MISSING | ARGUMENTS_GONE)
async def show(request: AdminRequest, gate: Gate) -> ApprovalView:
    """One call that needs approval, with its exact arguments."""
    approval = await _find(request, gate)
    return _view(approval, approval.state, Raw(await gate.approvals.arguments(approval)))


async def _about(request: AdminRequest, gate: Gate) -> dict[str, object]:
    named = request.path_params["id"]
    approval = await gate.approvals.find(named)
    return {"id": named} | ({"tool": approval.tool, "caller": approval.caller} if approval else {})


@Route("POST", "/admin/approvals/{id}/approve", Needs.APPROVER, "approve", _about, errors=_DECIDED)
async def approve(request: AdminRequest, gate: Gate) -> ApprovalView:
    """Let a call run once, when its caller sends it again."""
    return await _decide(request, gate, yes=True)


@Route("POST", "/admin/approvals/{id}/deny", Needs.APPROVER, "deny", _about, errors=_DECIDED)
async def deny(request: AdminRequest, gate: Gate) -> ApprovalView:
    """Refuse a call, and its repeats until the request expires."""
    return await _decide(request, gate, yes=False)


async def _decide(request: AdminRequest, gate: Gate, yes: bool) -> ApprovalView:
    approval = await _find(request, gate)
    if not gate.rules.may_approve(request.who, approval.caller):
        reason = f"You are not among those who may approve the calls of {approval.caller}."
        raise HTTPException(403, reason)
    if not await gate.approvals.decide(approval, request.who, yes, as_user=False):
        raise HTTPException(409, "This call has been approved or denied already.")
    return _view(approval, State.APPROVED if yes else State.DENIED)


def _may_see(request: AdminRequest, gate: Gate, approval: Approval) -> bool:
    # Arguments are shown unmasked, so only to those who may judge them.
    return gate.rules.is_among_approvers(request.who, approval.caller)


async def _find(request: AdminRequest, gate: Gate) -> Approval:
    approval = await gate.approvals.find(request.path_params["id"])
    if approval and _may_see(request, gate, approval):
        return approval
    reason = "No such call waits for your approval; it may have expired."
    raise HTTPException(404, f"{reason} See `toolbus approvals list`.")


def _view(it: Approval, state: State, arguments: object = UNSET) -> ApprovalView:
    times = timestamp(it.asked), timestamp(it.expires)
    return ApprovalView(it.id, it.caller, it.tool, it.version, it.risk, state, *times, arguments)


class Revoked(Struct):
    caller: str
    tool: str


class ConsentView(Revoked):
    by: str
    at: str


class ConsentList(Struct):
    consents: list[ConsentView]


@Route("GET", "/admin/consents")
async def list_consents(request: AdminRequest, gate: Gate) -> ConsentList:
    """The tools of risk 2 whose first use has been confirmed, for each caller."""
    consents = sorted(await gate.consents.all(), key=lambda each: (each.caller, each.tool))
    return ConsentList([ConsentView(e.caller, e.tool, e.by, timestamp(e.at)) for e in consents])


@Route(
    "DELETE",
    "/admin/consents/{tool}",
    action="revoke consent",
    query={"caller": parameter("Whose consent.", required=True)},
    errors={404: "There is no such consent."},
)
async def revoke(request: AdminRequest, gate: Gate) -> Revoked:
    """Have the next use of a tool by `caller` confirmed again."""
    caller, tool = request.query_params.get("caller", ""), request.path_params["tool"]
    if not (TOOL_NAME.fullmatch(tool) and (consent := await gate.consents.find(caller, tool))):
        raise HTTPException(404, "There is no such consent. See `toolbus approvals consents`.")
    await gate.consents.revoke(consent)
    return Revoked(caller, tool)
