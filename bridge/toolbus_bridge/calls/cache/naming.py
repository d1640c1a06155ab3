"""Which calls are equal: those that agree in everything that their tool's answer can depend on."""

from dataclasses import dataclass
from typing import NamedTuple

from toolbus.model.credentials import Need, Way
from toolbus.stores.cache import Cache
from toolbus_bridge.calls.affinity import Affinity
from toolbus_bridge.calls.submission import Submission
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.credentials.holdings import Holdings

_LABELS = ("toolbus/", "claudecode/toolUseId", "vscode.requestId", "vscode.conversationId")
"""Keys of `_meta` that reach no server, or with which hosts only label their requests."""


class Name(NamedTuple):
    key: str
    is_shared: bool


@dataclass
class Naming:
    """Methods raise BrokerError."""

    _cache: Cache
    _catalog: LocalCatalog
    _holdings: Holdings
    _affinity: Affinity

    async def name(self, submission: Submission) -> Name | None:
        """None if the caller lacks a credential, which the steps below will tell it."""
        request, call, tool = submission.request, submission.call, submission.tool
        caching = tool.definition.caching
        assert caching
        # With the revision, a definition that comes back does not bring back its results.
        facts: list[object] = [tool.definition.key, caching.mark, self._catalog.revision_of(tool)]
        if caching.sees_client:
            meta = request.params["_meta"]
            passed_on = {key: meta[key] for key in meta if not key.startswith(_LABELS)}
            facts += (passed_on, call.capabilities, call.roots_changed)
        if not (is_shared := await self.may_share(submission)):
            held = [await self._credential(need, submission) for need in tool.definition.needs]
            if None in held:
                return None
            facts += (call.caller, call.is_stranger, call.caller_roles, call.claims, held)
            if tool.provider.may_keep_state:
                facts.append(await self._cache.last_change(tool.provider.id, call.caller))
        return Name(self._cache.name(call.tool, [facts, request.arguments]), is_shared)

    async def may_share(self, submission: Submission) -> bool:
        """A caller that has written to a mounted server may read something else there."""
        tool = submission.tool
        if not (tool.link.policy.cache_shared and tool.provider.may_keep_state):
            return tool.link.policy.cache_shared
        return not await self._affinity.is_tied(tool.link, submission.call.caller)

    async def _credential(self, need: Need, submission: Submission) -> object:
        """What tells the caller's credential from one that it had before."""
        if need.way is Way.EXCHANGE:
            token = submission.request.client.who.token
            return token.id if token and not token.has_expired else None
        return await self._holdings.since(need, submission.call.caller)
