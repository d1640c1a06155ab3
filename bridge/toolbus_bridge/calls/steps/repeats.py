"""Put a write without a key on record, or join an equal one whose caller has gone."""

from dataclasses import dataclass

from toolbus_bridge.calls.follow import Follow
from toolbus_bridge.calls.repeats.recognition import Recognition
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Reply


@dataclass
class Repeats:
    recognition: Recognition
    follow: Follow

    async def __call__(self, below: Next, submission: Submission) -> Reply:
        if (call := submission.call).repeat_window:
            first = await self.recognition.begin(submission.request, call, submission.queue_by)
            if first is not call:
                return await self.follow.join(submission, first)
        return await below(submission)
