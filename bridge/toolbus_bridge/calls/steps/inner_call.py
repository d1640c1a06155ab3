"""Tie an inner call to its outer call, and refuse one that the outer call must not make."""

from collections.abc import Awaitable

from msgspec.structs import replace

from toolbus.concurrency.steps import only_for
from toolbus.model.errors import Kind
from toolbus_bridge.calls.inner.waits import ToolWaits
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.calls.turns.lines import Lines
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import Reply


@only_for(lambda traits: traits.is_inner)
def parentage(below: Next, submission: Submission) -> Awaitable[Reply]:
    call, parent = submission.call, submission.request.parent
    assert parent
    call.parent, link = parent.call.id, call.link
    if marked := parent.call.sensitive:
        sensitive = tuple(sorted(marked.union(link.policy.sensitive)))
        call.links = (replace(link, policy=replace(link.policy, sensitive=sensitive)),)
    return below(submission)


@only_for(lambda traits: traits.is_inner)
def reach(below: Next, submission: Submission) -> Awaitable[Reply]:
    assert submission.request.parent
    if refusal := submission.request.parent.refusal_of(submission.tool.definition):
        raise refusal
    return below(submission)


@only_for(lambda traits: traits.is_inner)
def deadlock(
    lines: Lines, inner_waits: ToolWaits, below: Next, submission: Submission
) -> Awaitable[Reply]:
    """The calls that fill the tool's places may all be waiting for calls such as this one."""
    call = submission.call
    if inner_waits.is_a_circle(call.link.tool, call.lineage.ancestors) and lines.is_full_for(call):
        outer = call.lineage.ancestors[-1]
        reason = f"has no free place, and its calls may be waiting for {outer}, which waits for it"
        raise RefusedError(Kind.UNAVAILABLE, reason, retry_after=1.0)
    return below(submission)
