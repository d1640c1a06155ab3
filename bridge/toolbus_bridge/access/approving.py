"""Get a person's approval for a call: from the caller's own user, or else from an approver."""

import asyncio
import contextlib
import time
from typing import Any

import msgspec

from toolbus.broker.connection import persist
from toolbus.model.envelopes import TOOLS_CALL, Call, Link
from toolbus.model.errors import BrokerError, Kind
from toolbus.model.outcomes import Outcome
from toolbus.model.policy import CONFIRMED_ONCE
from toolbus.stores.payloads import PayloadGoneError
from toolbus.text.printable import plain_json, visible
from toolbus_bridge.access.approval_waits import RENEW_EVERY, Waits
from toolbus_bridge.access.approvals import Approval, Approvals, State, Status, cause_of
from toolbus_bridge.model.caller import USER, Caller
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import InputNeeded
from toolbus_bridge.model.request import Request

PREFIX = "toolbus/approval/"
"""Starts the `requestState`, or for an older client the request's id, of our own question."""
MAX_SHOWN = 256 * 1024
_LOOK_EVERY = 0.1
_NEEDS = "needs a person's approval"
_UNANSWERED = "needs approval, and nobody answered in time"
_ASK_AGAIN = "if it is still needed, send the same call to ask again"


class NeedsApproverError(RefusedError):
    """The call's request for approval is open, and an approver can settle it."""

    def __init__(self, approval: Approval) -> None:
        super().__init__(Kind.PERMISSION, _needs(approval), cause=cause_of(approval.reason))
        self.approval = approval
        self.has_task = False
        """An equal call is held as a task, which runs by itself once it is approved."""

    def outcome(self, call: Call) -> Outcome:
        # The time that is left is counted only now, since the call may have waited.
        minutes = max(1, round((self.approval.expires - time.time()) / 60))
        command = f"`toolbus approvals approve {self.approval.id}`"
        then = (
            "and the task that holds the same call will run it, so do not send it again"
            if self.has_task
            else "then send the same call"
        )
        self.advice = f"within {minutes} min, have an approver allow it: {command}, {then}"
        return super().outcome(call)


class Approving:
    def __init__(self, approvals: Approvals, waits: Waits) -> None:
        self._approvals = approvals
        self._waits = waits

    async def get(
        self, request: Request, call: Call, link: Link, seconds: float, reason: str
    ) -> str | InputNeeded:
        """Spend an approval on this call, and return who gave it, or else the question to ask.

        A request for approval stays open for `seconds`.
        """
        # The arguments have no name here, since it would keep them in the clear during the wait.
        key, asked, taken = self._approvals.key_of(call, link, _identity(request)), "", ""

        async def settle() -> str | InputNeeded:
            nonlocal asked, taken
            while True:
                if request.approval:
                    approval = await self._awaited(request, key, call)
                else:
                    approval = await self._approvals.open(
                        key, call, link, _json(request), seconds, reason
                    )
                named, call.approval = PREFIX + approval.id, approval.id
                if request.sent and taken != named and approval.state is not State.DENIED:
                    await self._take_arguments(request, approval)
                    taken = named
                if approval.state is State.SPENT:
                    return approval.by
                if approval.state is State.APPROVED:
                    if await self._approvals.spend(approval, call, request.key):
                        return approval.by
                elif approval.state is State.DENIED:
                    await self._refuse(approval)
                elif not _can_ask(request):
                    raise _needs_an_approver(approval, request.client.who)
                elif request.given.get("requestState") == named:
                    answer = (request.given.get("inputResponses") or {}).get("approval")
                    await self.take_answer(request.client.who, named, answer)
                elif asked == named or await request.channel.ask(
                    named, _question(approval, request)
                ):
                    asked = named
                    await self._await_answer(call, approval)
                else:
                    return InputNeeded(call, {"approval": _question(approval, request)}, named)

        return await persist(settle, min(call.deadline, time.time() + link.policy.max_wait))

    async def take_answer(self, who: Caller, named: str, result: object) -> None:
        """Record what a user answered to the question that is `named`. Only "accept" is a yes."""
        approval = await self._approvals.find(named.removeprefix(PREFIX))
        if approval and approval.caller == who.name and USER in who.approved_by:
            yes = isinstance(result, dict) and result.get("action") == "accept"
            await self._approvals.decide(approval, who, yes, as_user=True)

    async def _awaited(self, request: Request, key: str, call: Call) -> Approval:
        """A call that has waited for one request never opens another."""
        found = await self._approvals.recall(request.approval)
        if not (
            found and (found.is_open or self._approvals.is_spent_for(found, call, request.key))
        ):
            raise refusal_for(found)
        if not found.fits(key):
            reason = "has changed since its approval was asked for"
            raise RefusedError(Kind.PERMISSION, reason, advice=_ASK_AGAIN)
        return found

    async def _take_arguments(self, request: Request, approval: Approval) -> None:
        """A hook may give other values each time, and only those that the approver saw may run."""
        with contextlib.suppress(PayloadGoneError):
            if approval.state is not State.SPENT:
                json = await self._approvals.arguments(approval)
                return request.change_arguments(json, request.changed_by)
        reason = "was changed by a hook, and the arguments that its approver saw are no longer kept"
        raise RefusedError(Kind.PERMISSION, reason, advice=_ASK_AGAIN)

    async def _refuse(self, approval: Approval) -> None:
        # A user may be asked again. An approver's no stands until it expires.
        if approval.by_user:
            await self._approvals.retire(approval)
        raise refusal_for(approval)

    async def _await_answer(self, call: Call, approval: Approval) -> None:
        """The answer may reach any bridge, so it is awaited in the broker."""
        pause, renew_at = _LOOK_EVERY, time.time() + 1
        while (left := min(call.deadline, approval.expires) - time.time()) > 0:
            await asyncio.sleep(min(left, pause := min(1.0, pause * 1.1)))
            with contextlib.suppress(BrokerError):
                now = await self._approvals.recall(approval.id, approval.key)
                if now and now.status in (Status.WITHDRAWN, Status.EXPIRED):
                    raise refusal_for(now)
                if now != approval:
                    return
                if time.time() > renew_at:
                    renew_at = time.time() + RENEW_EVERY
                    await self._waits.note_asking(approval.id)
        raise RefusedError(Kind.PERMISSION, _UNANSWERED)


def waits_for(approval: Approval) -> str:
    """What a client is told while its call waits."""
    return f"Waits for an approver to allow it: `toolbus approvals approve {approval.id}`."


def refusal_for(approval: Approval | None) -> RefusedError:
    """Why a call that has waited for this request does not run."""
    if approval is None:
        # A backup holds no requests, and the last release deletes one as it spends it.
        reason = "waited for an approval of which there is no record any more"
        return RefusedError(Kind.OUTCOME_UNKNOWN, reason, never_ran=False)
    match approval.status:
        case Status.DENIED:
            return RefusedError(Kind.PERMISSION, f"was denied by {approval.by}")
        case Status.WITHDRAWN:
            kind = Kind.CANCELLED if approval.withdrawn_by == approval.caller else Kind.PERMISSION
            reason = f"had its request for approval withdrawn by {approval.withdrawn_by}"
            return RefusedError(kind, reason, advice=_ASK_AGAIN)
        case Status.SPENT if approval.is_forfeit:
            reason = "was approved, but its task ended before it could start"
            return RefusedError(Kind.PERMISSION, reason, advice=_ASK_AGAIN)
        case Status.SPENT:
            reason = f"was approved once, and the equal call {approval.spent_on} has used that"
            return RefusedError(Kind.PERMISSION, reason, advice="use the result of that call")
    reason = "was approved, but did not start in time" if approval.by else _UNANSWERED
    return RefusedError(Kind.PERMISSION, reason, advice=_ASK_AGAIN)


def _arguments(request: Request) -> object:
    if request.method == TOOLS_CALL:
        return request.arguments
    return {name: value for name, value in request.params.items() if name != "_meta"}


def _identity(request: Request) -> object:
    """What a request for approval is for. Other hooks would not stand by the same change."""
    return [request.sent_arguments, request.changed_by] if request.sent else _arguments(request)


def _needs(approval: Approval) -> str:
    return f"{_NEEDS} ({approval.reason.rstrip('.')})" if approval.reason else _NEEDS


def _json(request: Request) -> bytes:
    return msgspec.json.encode(_arguments(request))


def _can_ask(request: Request) -> bool:
    modes = request.channel.capabilities.get("elicitation")
    takes_forms = modes is not None and (not modes or "form" in modes)
    may_ask = takes_forms and USER in request.client.who.approved_by
    return may_ask and len(_json(request)) <= MAX_SHOWN


def _question(approval: Approval, request: Request) -> dict[str, Any]:
    is_once = approval.risk == CONFIRMED_ONCE and not approval.reason
    reach = "You will not be asked about this tool again." if is_once else "This allows one call."
    message = (
        f"Allow {approval.tool} (risk {approval.risk}) to run with these arguments? {reach}\n\n"
        + (f"{visible(approval.reason)}\n\n" if approval.reason else "")
        + plain_json(_arguments(request))
    )
    form = {"type": "object", "properties": {}}
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": form}}


def _needs_an_approver(approval: Approval, who: Caller) -> RefusedError:
    if set(who.approved_by) <= {USER}:
        advice = "use a client that supports elicitation"
        advice += "" if approval.reason else ", or ask an operator for a standing grant"
        cause = cause_of(approval.reason)
        return RefusedError(Kind.PERMISSION, _needs(approval), advice=advice, cause=cause)
    return NeedsApproverError(approval)
