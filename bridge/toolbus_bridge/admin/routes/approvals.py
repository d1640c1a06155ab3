"""`/admin/approvals` and `/admin/consents`, and `/own/approvals` for any caller."""

import bisect
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from msgspec import UNSET, Raw, Struct, UnsetType
from starlette.exceptions import HTTPException

from toolbus.concurrency.bulk_reads import in_batches
from toolbus.model.codec import FormatError
from toolbus.model.errors import BrokerError
from toolbus.model.names import TOOL_NAME
from toolbus_bridge.access.approval_waits import Wait, Waiting
from toolbus_bridge.access.approvals import Approval, State, Status
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.admin.routing import (
    ARGUMENTS_GONE,
    FIND,
    LIMIT,
    AdminRequest,
    Needs,
    Route,
    parameter,
)
from toolbus_bridge.calls.path import CallPath
from toolbus_bridge.model.results import timestamp
from toolbus_bridge.operations.diagnosis.calls import CallInspector
from toolbus_bridge.operations.diagnosis.finished import CallState

_MISSING = {404: "There is no such request among those that the caller may see."}
_DECIDED = _MISSING | {
    403: "The caller may not decide on this call.",
    409: "It is no longer pending.",
}
_WITHDRAWN = _MISSING | {409: "It was denied, or is over."}
_QUERY = {
    "limit": LIMIT,
    "find": FIND,
    "settled": parameter("List those that are no longer pending instead, newest first.", bool),
}
_NOT_OWN = "You have no such request for approval."


class StepOf(Struct):
    """The call whose tool has made the call to be approved."""

    id: str
    tools: tuple[str, ...]
    """Its tool comes last, after those of the calls that it is a step of in turn."""


class ApprovalView(Struct, kw_only=True):
    """Its arguments are not masked. A request that is denied or over has none."""

    id: str
    caller: str
    tool: str
    version: str
    risk: int
    reason: str | None
    """Why a hook has asked for it. It then allows one call, whatever the risk."""
    state: Status
    asked: str
    expires: str
    """For one that is over, when it ended."""
    changed: str
    """When it came to be in this state."""
    decided_by: str | None
    withdrawn_by: str | None
    waiting: Waiting | None = None
    """What will go on by itself once it is approved. Otherwise the call must be sent again."""
    step_of: StepOf | None = None
    """Set while the request is open, if the last call to wait for it was an inner call."""
    call_id: str | None
    """The call that has spent it."""
    call_state: CallState | UnsetType = UNSET
    """Given only for a single request, and only while the call is on record."""
    may_decide: bool
    arguments: Any = UNSET


class ApprovalList(Struct):
    approvals: list[ApprovalView]
    total: int | UnsetType = UNSET
    """How many there are, if the limit or the search has left some out."""
    more: bool | UnsetType = UNSET
    """Set if the limit has."""
    unreadable: list[str] | UnsetType = UNSET


@Route("GET", "/admin/approvals", Needs.APPROVER, query=_QUERY, errors={400: "A filter is wrong."})
async def list_approvals(request: AdminRequest, gate: Gate) -> ApprovalList:
    """The calls that wait for approval, oldest first. Large arguments are left out."""
    limit, settled = request.count("limit", 100, 1000), request.flag("settled")
    keywords, kept, unreadable = request.keywords, list[Approval](), []
    seen, matching = set[str](), 0
    async for each in _all(gate, with_past=settled):
        if not isinstance(each, Approval):
            unreadable.append(str(each))
        elif (each.status is not Status.PENDING) == settled and each.id not in seen:
            if not _is_approver(request, gate, each):
                continue
            seen.add(each.id)
            if not keywords or keywords.match(*_texts(each)):
                matching += 1
                bisect.insort(kept, each, key=lambda e: -e.changed_at if settled else e.asked)
                del kept[limit:]

    async def view(each: Approval) -> ApprovalView:
        is_shown = not (settled or each.arguments.key)
        return await _view(request, gate, each, each.arguments.json if is_shown else UNSET)

    total = len(seen) if len(seen) > len(kept) else UNSET
    views = await in_batches(view, kept)
    return ApprovalList(views, total, matching > limit or UNSET, unreadable or UNSET)


def _texts(it: Approval) -> tuple[str, ...]:
    """What its row shows. The console calls a spent request used."""
    shown = bytes(it.arguments.json).decode() if it.status is Status.PENDING else ""
    used = f"used {it.spent_on}" if it.spent_on else ""
    return it.id, it.tool, it.caller, it.status, it.by, it.withdrawn_by, it.reason, used, shown


async def _all(gate: Gate, with_past: bool) -> AsyncIterator[Approval | FormatError]:
    async for each in gate.approvals.each():
        yield each
    if with_past:
        async for each in gate.approvals.past():
            yield each


@Route("GET", "/admin/approvals/{id}", Needs.APPROVER, errors=_MISSING | ARGUMENTS_GONE)
async def show(request: AdminRequest, gate: Gate, calls: CallInspector) -> ApprovalView:
    """One request and what became of it. While it is open, its approvers get its arguments."""
    approval = await _find(request, gate, or_operator=True)
    view = await _view(request, gate, approval)
    if approval.can_be_withdrawn and _is_approver(request, gate, approval):
        view.arguments = Raw(await gate.approvals.arguments(approval))
    with contextlib.suppress(BrokerError):
        if approval.spent_on and (call := await calls.find(approval.spent_on)):
            view.call_state = call.state
    return view


async def _about(request: AdminRequest, gate: Gate) -> dict[str, object]:
    approval = await gate.approvals.recall(request.path_params["id"])
    return approval.about if approval else {"id": request.path_params["id"]}


@Route("POST", "/admin/approvals/{id}/approve", Needs.APPROVER, "approve", _about, errors=_DECIDED)
async def approve(request: AdminRequest, gate: Gate, path: CallPath) -> ApprovalView:
    """Let a call run once: now if it is `waiting`, or else when its caller sends it again."""
    return await _decide(request, gate, path, yes=True)


@Route("POST", "/admin/approvals/{id}/deny", Needs.APPROVER, "deny", _about, errors=_DECIDED)
async def deny(request: AdminRequest, gate: Gate, path: CallPath) -> ApprovalView:
    """Refuse a call, and its repeats until the request expires."""
    return await _decide(request, gate, path, yes=False)


@Route(
    "POST", "/admin/approvals/{id}/withdraw", Needs.APPROVER, "withdraw", _about, errors=_WITHDRAWN
)
async def withdraw(request: AdminRequest, gate: Gate, path: CallPath) -> ApprovalView:
    """Take back a request, or an approval that is not yet used. The same call may ask again."""
    return await _withdraw(request, gate, path, await _find(request, gate, or_operator=True))


@Route("GET", "/own/approvals", Needs.CALLER)
async def list_own(request: AdminRequest, gate: Gate) -> ApprovalList:
    """List your own requests that are pending, approved or denied, oldest first."""
    own = [
        await _view(request, gate, each)
        async for each in gate.approvals.each(request.who.name)
        if isinstance(each, Approval) and each.is_open
    ]
    return ApprovalList(sorted(own, key=lambda each: each.asked))


async def _find_own(request: AdminRequest, gate: Gate) -> Approval:
    approval = await gate.approvals.recall(request.path_params["id"])
    if approval and approval.caller == request.who.name:
        return approval
    raise HTTPException(404, _NOT_OWN)


async def _about_own(request: AdminRequest, gate: Gate) -> dict[str, object]:
    """Refuses another caller's request, before anything is recorded or done."""
    return (await _find_own(request, gate)).about


@Route(
    "POST", "/own/approvals/{id}/withdraw", Needs.CALLER, "withdraw", _about_own, errors=_WITHDRAWN
)
async def withdraw_own(request: AdminRequest, gate: Gate, path: CallPath) -> ApprovalView:
    """Take back one of your own requests, also if it is approved and not yet used."""
    return await _withdraw(request, gate, path, await _find_own(request, gate))


async def _decide(request: AdminRequest, gate: Gate, path: CallPath, yes: bool) -> ApprovalView:
    approval = await _find(request, gate)
    if not gate.rules.may_approve(request.who, approval.caller):
        reason = f"You are not among those who may approve the calls of {approval.caller}."
        raise HTTPException(403, reason)
    wait = await gate.waits.read(approval.id)
    if not (decided := await gate.approvals.decide(approval, request.who, yes, as_user=False)):
        raise await _too_late(gate, approval)
    await path.held.move_on(decided)
    return _described(request, gate, decided, wait)


async def _withdraw(
    request: AdminRequest, gate: Gate, path: CallPath, approval: Approval
) -> ApprovalView:
    if not (withdrawn := await gate.approvals.withdraw(approval, request.who.name)):
        raise await _too_late(gate, approval)
    await path.held.move_on(withdrawn)
    return _described(request, gate, withdrawn, None)


async def _too_late(gate: Gate, approval: Approval) -> HTTPException:
    now = await gate.approvals.recall(approval.id) or approval
    what = {
        Status.APPROVED: f"{now.by} has approved this request already",
        Status.DENIED: f"{now.by} has denied this request already",
        Status.SPENT: f"{now.by} has approved this request, and its call has used that",
        Status.WITHDRAWN: f"{now.withdrawn_by} has withdrawn this request",
        Status.EXPIRED: "this request has expired",
    }.get(now.status, "this request has just been settled")
    return HTTPException(409, f"Nothing was changed, because {what}.")


def _is_approver(request: AdminRequest, gate: Gate, approval: Approval) -> bool:
    # Arguments are shown unmasked, so only to those who may judge them.
    return gate.rules.is_among_approvers(request.who, approval.caller)


async def _find(request: AdminRequest, gate: Gate, or_operator: bool = False) -> Approval:
    found = await gate.approvals.recall(request.path_params["id"])
    if found and (_is_approver(request, gate, found) or (or_operator and request.who.is_operator)):
        return found
    reason = "No such request is yours to decide. One that is over is kept for a day at most."
    raise HTTPException(404, f"{reason} See those that wait: `toolbus approvals list`.")


async def _view(
    request: AdminRequest, gate: Gate, it: Approval, arguments: object = UNSET
) -> ApprovalView:
    wait = await gate.waits.read(it.id) if it.can_be_withdrawn else None
    view = _described(request, gate, it, wait)
    view.arguments = arguments
    return view


def _described(request: AdminRequest, gate: Gate, it: Approval, wait: Wait | None) -> ApprovalView:
    return ApprovalView(
        id=it.id,
        caller=it.caller,
        tool=it.tool,
        version=it.version,
        risk=it.risk,
        reason=it.reason or None,
        state=it.status,
        asked=timestamp(it.asked),
        expires=timestamp(it.changed_at if it.state is State.SPENT else it.expires),
        changed=timestamp(it.changed_at),
        decided_by=it.by or None,
        withdrawn_by=it.withdrawn_by or None,
        waiting=wait.waiting if wait else None,
        step_of=_step_of(wait) if wait else None,
        call_id=it.spent_on or None,
        may_decide=gate.rules.may_approve(request.who, it.caller),
    )


def _step_of(wait: Wait) -> StepOf | None:
    """An inner call is never a task, so a task has taken its place."""
    return StepOf(wait.parent, wait.ancestors) if wait.parent and not wait.task else None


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
        advice = "See those that there are: `toolbus approvals consents`."
        raise HTTPException(404, f"There is no such consent. {advice}")
    await gate.consents.revoke(consent)
    return Revoked(caller, tool)
