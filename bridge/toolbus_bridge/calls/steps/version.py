"""Refuse a version that is outside the caller's range, or has been retired."""

from dataclasses import dataclass

from toolbus.model.envelopes import Call
from toolbus.model.errors import Kind
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.catalog.directory import Directory
from toolbus_bridge.catalog.listing import Listed
from toolbus_bridge.model import retirement
from toolbus_bridge.model.events import Events, RetiringToolCalled
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import Reply


@dataclass
class Version:
    directory: Directory
    events: Events

    async def __call__(self, below: Next, submission: Submission) -> Reply:
        if submission.call.link.ranges or submission.tool.link.policy.is_retiring:
            self._check(submission.tool, submission.call)
        return await below(submission)

    def _check(self, tool: Listed, call: Call) -> None:
        listed = self.directory.index.tools.get(call.tool, [])
        running = [each.link.version for each in listed if each.stage.runs]
        if not tool.is_in(ranges := call.link.ranges):
            named = (each for each in self.directory.known if each.link.tool == call.tool)
            removed = [each for each in named if not each.stage.runs and each.is_in(ranges)]
            if not removed:
                wanted, known = " and ".join(ranges), ", ".join(running) or "none"
                raise RefusedError(Kind.NOT_FOUND, f"has no version in {wanted} (it has {known})")
            tool = max(removed, key=lambda each: each.version)
        if tool.link.policy.is_retiring:
            self.events.tell(RetiringToolCalled(call.caller, tool.link))
        if not tool.stage.runs:
            raise retirement.refusal(tool.link.version, tool.link.policy, running)
