"""Spare a repeat the checks below, which its first request has passed.

The `Keys` and `Repeats` steps find most repeats, at no extra cost. This step looks only where
a check would make the request wait, or has refused it.
"""

import contextlib
from dataclasses import dataclass

import msgspec

from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError
from toolbus.model.policy import CONFIRMED_ONCE
from toolbus_bridge.calls.follow import Follow
from toolbus_bridge.calls.idempotency import IdempotencyKeys
from toolbus_bridge.calls.repeats.recognition import Recognition, window_for
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import Reply


@dataclass
class EarlierCall:
    keys: IdempotencyKeys
    recognition: Recognition
    follow: Follow

    async def __call__(self, below: Next, submission: Submission) -> Reply:
        # A repeat needs no approval, and one without a key has no time to wait for a turn.
        would_wait = submission.tool.link.policy.risk >= CONFIRMED_ONCE or (
            submission.key is None and submission.request.client.who.rates
        )
        if not (would_wait and (earlier := await self._find(submission))):
            try:
                return await below(submission)
            except RefusedError as refusal:
                # The tool may have changed since the first request, whose outcome still stands.
                if not (refusal.never_ran and (earlier := await self._find(submission))):
                    raise
        submission.params = msgspec.json.encode(submission.request.params)
        return await self.follow.join(submission, earlier)

    async def _find(self, submission: Submission) -> Call | None:
        request, call = submission.request, submission.call
        if submission.key:
            return await self.keys.earlier_call(call, submission.key, request.arguments)
        policy = call.links[0].policy
        if window_for(request, policy, call.has_effects or bool(policy.fallback)):
            with contextlib.suppress(BrokerError):  # Then a new call cannot begin either.
                return await self.recognition.find(request, call)
        return None
