"""Put a call under the ledger if it must not run twice, or its outcome may be asked for."""

from toolbus.broker.connection import persist
from toolbus.concurrency.steps import only_for, only_if
from toolbus.stores.ledger import Ledger
from toolbus_bridge.calls.repeats.recognition import window_for
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Reply


def _needs_ledger(submission: Submission) -> bool:
    call = submission.call
    # The ledger also keeps an approved call from being sent a second time.
    is_needed = call.has_effects or call.kept or call.decision or _window(submission)
    return bool(is_needed) and submission.key is None  # With a key, `idempotency_key` does this.


def _window(submission: Submission) -> float:
    return window_for(submission.request, submission.tool.link.policy, submission.call.has_effects)


@only_for(lambda traits: traits.may_have_record or traits.may_need_approval or traits.takes_tasks)
@only_if(_needs_ledger)
async def at_most_once(ledger: Ledger, below: Next, submission: Submission) -> Reply:
    call = submission.call
    if window := _window(submission):
        call.repeat_window, call.kept = window, True
    call.generation = await persist(ledger.generation, submission.queue_by)
    return await below(submission)
