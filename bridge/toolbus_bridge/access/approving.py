"""Get a person's approval for a call: from the caller's own user, or else from an approver."""

import asyncio
import contextlib
import time
from typing import Any

import msgspec

from toolbus.broker.connection import persist
from toolbus.model.envelopes import TOOLS_CALL, Call, Link
from toolbus.model.errors import BrokerError, Kind
from toolbus.model.policy import CONFIRMED_ONCE
from toolbus.text.printable import plain_json
from toolbus_bridge.access.approvals import Approval, Approvals, State
from toolbus_bridge.model.caller import USER, Caller
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import InputNeeded
from toolbus_bridge.model.request import Request

PREFIX = "toolbus/approval/"
"""Starts the `requestState`, or for an older client the request's id, of our own question."""
MAX_SHOWN = 256 * 1024
_LOOK_EVERY = 0.1


class Approving:
    def __init__(self, approvals: Approvals) -> None:
        self._approvals = approvals

    async def get(
        self, request: Request, call: Call, link: Link, seconds: float
    ) -> str | InputNeeded:
        """Spend an approval on this call, and return who gave it, or else the question to ask.

        A request for approval stays open for `seconds`.
        """
        arguments = _arguments(request)
        key, json = self._approvals.key_of(call, link, arguments), msgspec.json.encode(arguments)
        asked = ""

        async def settle() -> str | InputNeeded:
            nonlocal asked
            while True:
                approval = await self._approvals.open(key, call, link, json, seconds)
                named = PREFIX + approval.id
                if approval.state is State.SPENT:
                    return approval.by
                if approval.state is State.APPROVED:
                    if await self._approvals.spend(approval, call):
                        return approval.by
                elif approval.state is State.DENIED:
                    await self._refuse(approval)
                elif not _can_ask(request, json):
                    raise _needs_an_approver(approval, request.client.who)
                elif request.given.get("requestState") == named:
                    answer = (request.given.get("inputResponses") or {}).get("approval")
                    await self.take_answer(request.client.who, named, answer)
                elif asked == named or await request.channel.ask(
                    named, _question(approval, arguments)
                ):
                    asked = named
                    await self._await_answer(call, approval)
                else:
                    return InputNeeded(call, {"approval": _question(approval, arguments)}, named)

        return await persist(settle, min(call.deadline, time.time() + link.policy.max_wait))

    async def take_answer(self, who: Caller, named: str, result: object) -> None:
        """Record what a user answered to the question that is `named`. Only "accept" is a yes."""
        approval = await self._approvals.find(named.removeprefix(PREFIX))
        if approval and approval.caller == who.name and USER in who.approved_by:
            yes = isinstance(result, dict) and result.get("action") == "accept"
            await self._approvals.decide(approval, who, yes, as_user=True)

    async def _refuse(self, approval: Approval) -> None:
        # A user may be asked again. An approver's no stands until it expires.
        if approval.by_user:
            await self._approvals.delete(approval)
        raise RefusedError(Kind.PERMISSION, f"was denied by {approval.by}")

    async def _await_answer(self, call: Call, approval: Approval) -> None:
        """The answer may reach any bridge, so it is awaited in the broker."""
        pause = _LOOK_EVERY
        while (left := min(call.deadline, approval.expires) - time.time()) > 0:
            await asyncio.sleep(min(left, pause := min(1.0, pause * 1.1)))
            with contextlib.suppress(BrokerError):
                if await self._approvals.read(approval.key) != approval:
                    return
        raise RefusedError(Kind.PERMISSION, "needs approval, and nobody answered in time")


def _arguments(request: Request) -> object:
    if request.method == TOOLS_CALL:
        return request.arguments
    return {name: value for name, value in request.params.items() if name != "_meta"}


def _can_ask(request: Request, json: bytes) -> bool:
    modes = request.channel.capabilities.get("elicitation")
    takes_forms = modes is not None and (not modes or "form" in modes)
    return takes_forms and USER in request.client.who.approved_by and len(json) <= MAX_SHOWN


def _question(approval: Approval, arguments: object) -> dict[str, Any]:
    is_once = approval.risk == CONFIRMED_ONCE
    reach = "You will not be asked about this tool again." if is_once else "This allows one call."
    message = (
        f"Allow {approval.tool} (risk {approval.risk}) to run with these arguments? {reach}\n\n"
        + plain_json(arguments)
    )
    form = {"type": "object", "properties": {}}
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": form}}


def _needs_an_approver(approval: Approval, who: Caller) -> RefusedError:
    if set(who.approved_by) <= {USER}:
        advice = "use a client that supports elicitation, or ask an operator for a standing grant"
    else:
        minutes = max(1, round((approval.expires - time.time()) / 60))
        command = f"`toolbus approvals approve {approval.id}`"
        advice = f"have an approver run {command} within {minutes} min, then send the same call"
    return RefusedError(Kind.PERMISSION, "needs a person's approval", advice=advice)
