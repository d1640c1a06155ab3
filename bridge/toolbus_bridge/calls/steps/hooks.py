"""Take a call through the operator's hooks, and its result back through them.

Every road to a tool leads through here, and a repeat passes here before it finds its first call.
"""

import contextlib
from collections.abc import Awaitable, Callable

import msgspec

from toolbus.concurrency.steps import only_for
from toolbus.model.envelopes import Call
from toolbus.model.hook_marks import Did
from toolbus_bridge.calls.idempotency import IdempotencyKeys
from toolbus_bridge.calls.repeats.recognition import Recognition
from toolbus_bridge.calls.steps.arguments import check_arguments
from toolbus_bridge.calls.steps.earlier_call import find_earlier
from toolbus_bridge.calls.steps.resume import answers_a_tool
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.hooks import answers
from toolbus_bridge.hooks.passage import Passage
from toolbus_bridge.hooks.run import StoppedError
from toolbus_bridge.hooks.tool_result import Snapshot
from toolbus_bridge.model.events import Events, Hooked
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import Answer, Reply

_NOT_THE_CALLERS = "tell the user, since only an operator can mend that"


@only_for(lambda traits: traits.has_hooks)
async def hooks(
    keys: IdempotencyKeys,
    recognition: Recognition,
    events: Events,
    below: Next,
    submission: Submission,
) -> Reply:
    passage, request, call = submission.hooks, submission.request, submission.call
    assert passage

    async def earlier() -> Call | None:
        if answers_a_tool(request):
            return call
        submission.earlier = submission.earlier or await find_earlier(keys, recognition, submission)
        return submission.earlier

    with contextlib.closing(passage):
        try:
            own = await _go_in(passage, submission, earlier)
        except StoppedError as stopped:
            passage.mark(stopped.hook, stopped.did)
            call.hooks = tuple(passage.marks)
            # The caller of a repeat must not hear that the tool did not run.
            if not (first := await earlier()):
                raise _refusal(stopped) from None
            answer = answers.withheld_unseen(first, stopped)
            events.tell(Hooked(answer, call.hooks))
            return answer
        if own:
            own.may_be_no_object = submission.tool.wraps_result
            events.tell(Hooked(own, tuple(passage.marks), request))
            return own
        call.hooks = tuple(passage.marks)
        submission.approval_reason = " ".join(passage.reasons)
        submission.restart_wait()
        reply = await below(submission)
        if not isinstance(reply, Answer) or reply.is_still_running:
            return reply
        return await come_out(events, passage, reply, submission.judge)


async def _go_in(
    passage: Passage, submission: Submission, earlier: Callable[[], Awaitable[Call | None]]
) -> Answer | None:
    """Run the hooks up to `proceed`. Gives the answer if one of them has its own."""
    request, call, tool = submission.request, submission.call, submission.judge
    try:
        check_arguments(submission)  # So no hook has to.
        problems = tool.arguments.problems if tool else lambda _: None
    except RefusedError:
        # The tool may have changed since the first request, whose outcome still stands.
        if not await earlier():
            raise
        problems = None
    own = await passage.go_in(msgspec.json.encode(request.arguments), problems, call.deadline)
    if own is not None:
        own, first = await passage.come_out(own), await earlier()
        # A held task's record has no place for a result, and a write that began must not be hidden.
        if request.channel.has_task or (first and _may_write(first, tool)):
            raise _as_refusal(passage, own)
        return answers.own(call, _fit_to_send(passage, own, tool))
    if passage.has_changed_arguments:
        request.change_arguments(bytes(passage.arguments), passage.digest)
        submission.take_changed_arguments()
        submission.fits_schema = False
    return None


async def come_out(
    events: Events,
    passage: Passage,
    answer: Answer,
    tool: CatalogEntry | None,
    own: Snapshot | None = None,
) -> Answer:
    """The answer as the hooks leave it. `own` is one that a hook has given in its place."""
    before = len(passage.marks) - (own is not None)
    try:
        if own is None:
            shown = answers.shown_to_hooks(answer)
            result = await passage.come_out(shown, answers.fallbacks_heard(answer))
        else:
            result = await passage.come_out(own)
        if passage.answered_by and _may_write(answer.call, tool) and not answer.outcome.never_ran:
            raise _as_refusal(passage, result)
        if not passage.marks[before:]:
            return answer
        answer = answers.changed(answer, _fit_to_send(passage, result, tool))
    except StoppedError as stopped:
        passage.mark(stopped.hook, stopped.did)
        answer = answers.withheld(answer, stopped)
    events.tell(Hooked(answer, tuple(passage.marks[before:])))
    return answer


def _may_write(call: Call, tool: CatalogEntry | None) -> bool:
    """A link does not say whether it only reads, so any fallback counts as a write."""
    return call.has_effects or len(call.links) > 1 or not (tool and tool.definition.is_read_only)


def _as_refusal(passage: Passage, own: Snapshot) -> StoppedError:
    """Only its text is used, so it need not fit the output schema."""
    return answers.as_refusal(passage.answered_by, _fit_to_send(passage, own, None))


def _fit_to_send(passage: Passage, result: Snapshot, tool: CatalogEntry | None) -> Snapshot:
    if flaw := answers.flaw_in(result, tool.listing().get("outputSchema") if tool else None):
        what = f"gave a result that cannot be sent ({flaw})"
        raise StoppedError(passage.marks[-1].hook, Did.FAILED, what)
    return result


def _refusal(stopped: StoppedError) -> RefusedError:
    advice = _NOT_THE_CALLERS if stopped.did is Did.FAILED else ""
    reason = f"was stopped, because {stopped}"
    return RefusedError(
        stopped.kind, reason, stopped.retry_after, advice=advice, cause=stopped.cause
    )
