"""`/admin/approvals` and `/admin/consents`."""

import bisect
from typing import Any

import msgspec
from starlette.exceptions import HTTPException

from toolbus.model.subjects import TOOL_NAME
from toolbus_bridge.access.approvals import Approval, State
from toolbus_bridge.admin import answers
from toolbus_bridge.admin.routing import LIMIT, AdminRequest, Needs, Route, parameter
from toolbus_bridge.mcp import results


async def list_pending(asked: AdminRequest) -> object:
    """The calls that wait for approval, oldest first. Large arguments are left out."""
    limit, waiting, unreadable = asked.count("limit", 100, 1000), list[Approval](), []
    async for each in asked.bridge.gate.approvals.each():
        if not isinstance(each, Approval):
            unreadable.append(str(each))
        elif each.is_open and each.state is State.PENDING and _may_see(asked, each):
            bisect.insort(waiting, each, key=lambda approval: approval.asked)
            del waiting[limit:]
    shown = [
        _summary(each) | ({} if each.arguments.key else {"arguments": each.arguments.json})
        for each in waiting
    ]
    return {"approvals": shown} | ({"unreadable": unreadable} if unreadable else {})


async def show(asked: AdminRequest) -> object:
    """One call that needs approval, with its exact arguments."""
    approval = await _find(asked)
    arguments = await asked.bridge.gate.approvals.arguments(approval)
    return _summary(approval) | {"arguments": msgspec.Raw(arguments)}


async def _decide(asked: AdminRequest, yes: bool) -> object:
    approval, bridge = await _find(asked), asked.bridge
    if not bridge.rules.may_approve(asked.who, approval.caller):
        reason = f"You are not among those who may approve the calls of {approval.caller}."
        raise HTTPException(403, reason)
    if not await bridge.gate.approving.decide(approval, asked.who, yes, as_user=False):
        raise HTTPException(409, "This call has been approved or denied already.")
    return _summary(approval) | {"state": State.APPROVED if yes else State.DENIED}


async def list_consents(asked: AdminRequest) -> object:
    """The tools of risk 2 whose first use has been confirmed, for each caller."""
    consents = await asked.bridge.gate.consents.all()
    rows = [msgspec.structs.asdict(each) | {"at": results.timestamp(each.at)} for each in consents]
    return {"consents": sorted(rows, key=lambda row: (row["caller"], row["tool"]))}


async def revoke(asked: AdminRequest) -> object:
    """Have the next use of a tool by `caller` confirmed again."""
    consents, tool = asked.bridge.gate.consents, asked.http.path_params["tool"]
    caller = asked.http.query_params.get("caller", "")
    if not (TOOL_NAME.fullmatch(tool) and (consent := await consents.find(caller, tool))):
        raise HTTPException(404, "There is no such consent. See `toolbus approvals consents`.")
    await consents.revoke(consent)
    return {"caller": caller, "tool": tool}


def _may_see(asked: AdminRequest, approval: Approval) -> bool:
    # Arguments are shown unmasked, so only to those who may judge them.
    return asked.bridge.rules.is_among_approvers(asked.who, approval.caller)


async def _find(asked: AdminRequest) -> Approval:
    approval = await asked.bridge.gate.approvals.find(asked.http.path_params["id"])
    if approval and _may_see(asked, approval):
        return approval
    reason = "No such call waits for your approval; it may have expired."
    raise HTTPException(404, f"{reason} See `toolbus approvals list`.")


def _summary(approval: Approval) -> dict[str, Any]:
    fields = ("id", "caller", "tool", "version", "risk", "state")
    times = {name: results.timestamp(getattr(approval, name)) for name in ("asked", "expires")}
    return {name: getattr(approval, name) for name in fields} | times


async def _about(asked: AdminRequest) -> dict[str, object]:
    named = asked.http.path_params["id"]
    approval = await asked.bridge.gate.approvals.find(named)
    return {"id": named} | ({"tool": approval.tool, "caller": approval.caller} if approval else {})


async def approve(asked: AdminRequest) -> object:
    """Let a call run once, when its caller sends it again."""
    return await _decide(asked, yes=True)


async def deny(asked: AdminRequest) -> object:
    """Refuse a call, and its repeats until the request expires."""
    return await _decide(asked, yes=False)


_MISSING = {404: "No such call waits for this caller's approval."}
_DECIDED = _MISSING | {
    403: "The caller may not decide on this call.",
    409: "It has been approved or denied already.",
}
ROUTES = [
    Route(
        "GET",
        "/admin/approvals",
        list_pending,
        Needs.APPROVER,
        answer=answers.Approvals,
        query={"limit": LIMIT},
        errors={400: "The limit is out of range."},
    ),
    Route(
        "GET",
        "/admin/approvals/{id}",
        show,
        Needs.APPROVER,
        answer=answers.Approval,
        errors=_MISSING | {410: "The broker no longer has its arguments."},
    ),
    *(
        Route(
            "POST",
            f"/admin/approvals/{{id}}/{action}",
            handler,
            Needs.APPROVER,
            action,
            _about,
            answer=answers.Approval,
            errors=_DECIDED,
        )
        for action, handler in (("approve", approve), ("deny", deny))
    ),
    Route("GET", "/admin/consents", list_consents, answer=answers.Consents),
    Route(
        "DELETE",
        "/admin/consents/{tool}",
        revoke,
        action="revoke consent",
        answer=answers.Revoked,
        query={"caller": parameter("Whose consent.", required=True)},
        errors={404: "There is no such consent."},
    ),
]
