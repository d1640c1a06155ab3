"""What a tool's risk asks for before it may run: a sandbox, and an approval or a grant."""

from toolbus.model.envelopes import READ_BY_CALLER, Call, Link
from toolbus.model.errors import Kind
from toolbus.model.policy import CONFIRMED_ONCE, SANDBOXED
from toolbus_bridge.access.approval_waits import Waits
from toolbus_bridge.access.approvals import Approvals, Consents
from toolbus_bridge.access.approving import Approving
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import InputNeeded
from toolbus_bridge.model.request import Request


class Gate:
    """Methods raise RefusedError, and BrokerError where they cannot find out."""

    def __init__(
        self, rules: Rules, approvals: Approvals, consents: Consents, waits: Waits
    ) -> None:
        self.rules = rules
        self.approvals = approvals
        self.consents = consents
        self.waits = waits
        self.approving = Approving(approvals, waits)

    async def clear(
        self, request: Request, tool: CatalogEntry, call: Call, reason: str
    ) -> InputNeeded | None:
        """Note in a call why it may run, or give the question to ask first.

        `reason` is set if a hook wants this very call approved.
        """
        link, needs_own = tool.link, request.approval or reason
        if _lacks_sandbox(tool):
            raise RefusedError(Kind.UNAVAILABLE, "has risk 4, and its worker declares no sandbox")
        if call.method not in READ_BY_CALLER or request.only_lists:
            call.decision = "only lists"
        elif not needs_own and (standing := await self._standing(request.client.who, link)):
            call.decision, call.decided_by = standing
        else:
            by = await self.approving.get(request, call, link, self.rules.approval_expires, reason)
            if isinstance(by, InputNeeded):
                return by
            call.decision, call.decided_by = "approved", by
            if link.policy.risk == CONFIRMED_ONCE and not reason:
                await self.consents.give(call.caller, link.tool, by)
        return None

    async def lets_stand_in(self, who: Caller, tool: CatalogEntry, call: Call) -> bool:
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


def _lacks_sandbox(tool: CatalogEntry) -> bool:
    return tool.link.policy.risk == SANDBOXED and not tool.definition.sandbox
