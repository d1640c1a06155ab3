"""Refuse a version that is outside the caller's range, or has been retired."""

from dataclasses import dataclass

from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.catalog.directory import Directory
from toolbus_bridge.catalog.version_choice import check_version
from toolbus_bridge.model.events import Events, RetiringToolCalled
from toolbus_bridge.model.replies import Reply


@dataclass
class Version:
    directory: Directory
    events: Events

    async def __call__(self, below: Next, submission: Submission) -> Reply:
        tool, call, directory = submission.tool, submission.call, self.directory
        if call.link.ranges or tool.link.policy.is_retiring:
            check_version(
                tool,
                call.link.ranges,
                directory.index.tools.get(call.tool, []),
                directory.known_as(call.tool),
                lambda link: self.events.tell(RetiringToolCalled(call.caller, link)),
            )
        return await below(submission)
