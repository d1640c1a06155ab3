"""Outdate a caller's cached results of a mounted server in which the call may change its state."""

import operator
from collections.abc import Awaitable

from toolbus.concurrency.steps import only_for, only_if
from toolbus_bridge.calls.cache.state_changes import StateChanges
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Reply

_may_keep_state = operator.attrgetter("provider.may_keep_state")


@only_for(lambda traits: traits.may_keep_state or traits.has_fallback)
@only_if(lambda submission: any(map(_may_keep_state, submission.chain)))
def state_change(changes: StateChanges, below: Next, submission: Submission) -> Awaitable[Reply]:
    if changes.concerns(submission.call):
        return changes.around(below, submission)
    return below(submission)
