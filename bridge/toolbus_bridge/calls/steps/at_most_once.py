"""Put a call under the ledger if it must not run twice, or its outcome may be asked for."""

from toolbus.broker.connection import persist
from toolbus.stores.ledger import Ledger
from toolbus_bridge.calls.repeats.recognition import window_for
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Reply


async def at_most_once(ledger: Ledger, below: Next, submission: Submission) -> Reply:
    if submission.key is None:  # Otherwise `idempotency_key` does this.
        call, has_effects = submission.call, submission.call.has_effects
        if window := window_for(submission.request, submission.tool.link.policy, has_effects):
            call.repeat_window, call.kept = window, True
        # The ledger also keeps an approved call from being sent a second time.
        if call.kept or call.decision or has_effects:
            call.generation = await persist(ledger.generation, submission.queue_by)
    return await below(submission)
