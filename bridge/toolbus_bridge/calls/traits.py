"""What decides which steps a call needs. Calls that agree in all of it share one chain of them."""

import math

from msgspec import Struct

from toolbus.model.batches import BATCH
from toolbus.model.policy import CONFIRMED_ONCE
from toolbus_bridge.calls.submission import Submission


class Traits(Struct, frozen=True):
    """They are read just below `envelope`. What a step sets later is for `only_if` to look at."""

    has_key: bool
    is_inner: bool
    is_answer: bool
    """The request answers a question, be that a tool's or the bridge's."""
    in_batch: bool
    takes_tasks: bool
    has_hooks: bool
    has_caller_limit: bool
    """Its caller has a rate or a budget."""
    has_max_result: bool
    has_version_rule: bool
    """The call has a range, or its tool is being retired."""
    has_fallback: bool
    may_be_repeated: bool
    """Its tool has effects, or its caller may be told that it is still running."""
    is_risky: bool
    is_sensitive: bool
    is_cached: bool
    needs_credentials: bool
    may_keep_state: bool

    @property
    def may_need_approval(self) -> bool:
        return self.is_risky or self.has_hooks

    @property
    def may_have_record(self) -> bool:
        """Whether a later request may find the call, or this request an earlier one."""
        return self.has_key or self.may_be_repeated or self.has_fallback


def traits_of(submission: Submission) -> Traits:
    request, tool, link = submission.request, submission.tool, submission.call.links[0]
    who, policy = request.client.who, link.policy
    return Traits(
        has_key=submission.key is not None,
        is_inner=request.parent is not None,
        is_answer=request.given.get("requestState") is not None,
        in_batch=request.meta.get(BATCH) is True,
        takes_tasks=request.channel.takes_tasks,
        has_hooks=submission.hooks is not None,
        has_caller_limit=bool(who.rates or who.budget),
        has_max_result=bool(who.max_result or policy.max_result),
        has_version_rule=bool(link.ranges) or policy.is_retiring,
        has_fallback=bool(policy.fallback),
        may_be_repeated=submission.call.has_effects or who.answer_within < math.inf,
        is_risky=policy.risk >= CONFIRMED_ONCE,
        is_sensitive=bool(policy.sensitive),
        is_cached=bool(tool.definition.caching),
        needs_credentials=bool(tool.definition.needs),
        may_keep_state=tool.provider.may_keep_state,
    )
