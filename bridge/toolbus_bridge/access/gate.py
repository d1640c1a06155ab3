"""What stands between a request and the queue: the caller's roles and rate, and the tool's risk."""

import asyncio
import time
from typing import NamedTuple

from toolbus.bus import Bus
from toolbus.model.envelopes import READ_BY_CALLER, TOOLS_CALL, Call, Link
from toolbus.model.errors import Kind
from toolbus.model.policy import CONFIRMED_ONCE, SANDBOXED
from toolbus_bridge.access.approvals import Approvals, Consents
from toolbus_bridge.access.approving import Approving
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.catalog.listing import Listed
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.request import Request


class Pacing(NamedTuple):
    """A call that waits for its caller's own turn."""

    call: Call
    params: bytes
    scope: asyncio.Timeout

    def cancel(self) -> None:
        if not self.scope.expired():
            self.scope.reschedule(0)


class Gate:
    """Methods raise RefusedError, and BrokerError where they cannot find out."""

    def __init__(self, bus: Bus, rules: Rules) -> None:
        self._limiter = bus.limiter
        self.rules = rules
        self.pacing: dict[str, Pacing] = {}
        self.approvals = Approvals(bus)
        self.consents = Consents(bus)
        self.approving = Approving(self.approvals)

    def check_roles(self, request: Request, tool: Listed) -> None:
        who = request.client.who
        if not who.may_use(tool.link, "" if request.method == TOOLS_CALL else request.prompt):
            reason, advice = who.why_not(tool.link)
            raise RefusedError(Kind.PERMISSION, reason, advice=advice)

    async def pace(self, who: Caller, call: Call, params: bytes) -> None:
        """Wait for the caller's own turn, so that it cannot use up a quota that others share."""
        if call.method not in READ_BY_CALLER:
            return
        since = call.hop.entered
        try:
            async with asyncio.timeout(None) as scope:
                self.pacing[call.id] = Pacing(call, params, scope)
                turn = await self._limiter.take_turn(who.rates, since, call.start_by(since))
        except TimeoutError:
            raise RefusedError(Kind.CANCELLED, "was cancelled") from None
        finally:
            del self.pacing[call.id]
        if not turn.booked:
            reason = "was called faster than your own rate limit allows"
            raise RefusedError(Kind.RATE_LIMIT, reason, max(0.0, turn.at - time.time()))

    async def clear(self, request: Request, tool: Listed, call: Call) -> None:
        """Return once a call of risk 2 or more may run, with the decision noted in it."""
        link = tool.link
        if _lacks_sandbox(tool):
            raise RefusedError(Kind.UNAVAILABLE, "has risk 4, and its worker declares no sandbox")
        if call.method not in READ_BY_CALLER:
            call.decision = "only lists"
        elif standing := await self._standing(request.client.who, link):
            call.decision, call.decided_by = standing
        else:
            by = await self.approving.get(request, call, link, self.rules.approval_expires)
            call.decision, call.decided_by = "approved", by
            if link.policy.risk == CONFIRMED_ONCE:
                await self.consents.give(call.caller, link.tool, by)

    async def lets_stand_in(self, who: Caller, tool: Listed, call: Call) -> bool:
        """Whether a fallback may run for this caller without anyone being asked."""
        if not who.may_use(tool.link) or _lacks_sandbox(tool):
            return False
        if tool.link.policy.risk < CONFIRMED_ONCE:
            return True
        if (standing := await self._standing(who, tool.link)) and not call.decision:
            call.decision, call.decided_by = standing
        return standing is not None

    async def _standing(self, who: Caller, link: Link) -> tuple[str, str] | None:
        """The decision that spares a new approval, and who made it."""
        if who.has_grant(link):
            return "granted", "the configuration"
        is_once = link.policy.risk == CONFIRMED_ONCE
        consent = await self.consents.find(who.name, link.tool) if is_once else None
        return ("confirmed earlier", consent.by) if consent else None


def _lacks_sandbox(tool: Listed) -> bool:
    return tool.link.policy.risk == SANDBOXED and not tool.definition.sandbox
