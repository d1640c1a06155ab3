"""Learn after how long a client gives up on a tool, and say so in its calls.

Agents send no deadline. Once a queue is as long as their timeout, each call would start just as
its caller leaves. The guess only keeps a call that has waited from starting, and stops nothing.
"""

import asyncio
import math
import time

from toolbus.model.recent import Recent
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.calls.tracking.timing import answer_margin
from toolbus_bridge.model.replies import Reply
from toolbus_bridge.model.timeouts import SHORTEST, ClientTimeout

Timeouts = Recent[tuple[str, str, str], ClientTimeout]


async def client_timeout(timeouts: Timeouts, below: Next, submission: Submission) -> Reply:
    request = submission.request
    known = timeouts.get(_key(submission)) if timeouts else None
    seconds = known.seconds(request.came) if known else math.inf
    if seconds < math.inf and _needs_its_request(submission):
        submission.call.wanted_by = request.came + seconds - answer_margin(seconds)
    try:
        reply = await below(submission)
    except asyncio.CancelledError:
        if (now := time.time()) > request.came + SHORTEST:
            _entry(timeouts, submission).note_left(now - request.came, now)
        raise
    if (now := time.time()) > request.came + SHORTEST and not request.client.is_disconnected():
        _entry(timeouts, submission).note_stayed(now - request.came, now)
    return reply


def _needs_its_request(submission: Submission) -> bool:
    """A caller with a key or a task means to come back, so its timeout ends nothing."""
    request = submission.request
    return submission.key is None and not request.channel.takes_tasks and request.is_for_caller


def _key(submission: Submission) -> tuple[str, str, str]:
    client = submission.request.client
    return client.caller, client.headers.get("user-agent", "")[:100], submission.call.tool


def _entry(timeouts: Timeouts, submission: Submission) -> ClientTimeout:
    if (key := _key(submission)) not in timeouts:
        timeouts.put(key, ClientTimeout())
    timeouts.move_to_end(key)
    return timeouts[key]
