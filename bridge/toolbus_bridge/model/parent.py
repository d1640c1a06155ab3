"""The call whose tool makes an inner call, and what that allows the inner call to be."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from toolbus.model.catalog import Definition
from toolbus.model.envelopes import Call
from toolbus.model.errors import Kind
from toolbus_bridge.model.refusal import RefusedError

Reach = dict[str, tuple[tuple[str, ...], tuple[str, ...]]]
"""What `read_reach` gives."""


@dataclass(frozen=True, slots=True)
class Parent:
    call: Call
    """As a bridge or its queue has it, at the link that runs, and without its params."""
    only_reads: bool
    reach: Reach

    def refusal_of(self, inner: Definition) -> RefusedError | None:
        """Why it may not call this tool, whatever the caller's roles."""
        outer = self.call.link
        if group := self._group_that_lacks(inner):
            advice = f"have an operator add it to calls in the bridges' [workers.{group}]"
            reason = f"is not among the tools that the workers of {outer.tool} may call"
            return RefusedError(Kind.PERMISSION, reason, advice=advice)
        # Callers, retries and fallbacks all take the outer tool at its word.
        if self.only_reads and not inner.is_read_only:
            is_not, instead = "read-only", "read_only"
        elif outer.policy.idempotent and not inner.policy.idempotent:
            is_not, instead = "idempotent", "idempotent"
        else:
            return None
        reason = f"is not {is_not}, so {outer.tool}, which is, may not call it"
        advice = f"have {outer.tool} declared resumable instead of {instead}"
        return RefusedError(Kind.VALIDATION, reason, advice=advice)

    def _group_that_lacks(self, inner: Definition) -> str | None:
        outer = self.call.link
        # The name counts too, since a worker says for itself which group it is in.
        by_name = (name for name, (own, _) in self.reach.items() if _is_among(outer.tool, own))
        if not (group := next(by_name, outer.group)) or group == inner.group:
            return None
        own, others = self.reach.get(group, ((), ()))
        return None if _is_among(inner.name, (*own, *others)) else group


def _is_among(tool: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(tool, each) for each in globs)
