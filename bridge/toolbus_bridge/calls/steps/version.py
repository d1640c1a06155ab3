"""Refuse a version that is outside the caller's range, or has been retired."""

from toolbus.concurrency.steps import only_if
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.catalog.version_choice import check_version
from toolbus_bridge.model.events import Events, RetiringToolCalled
from toolbus_bridge.model.replies import Reply


@only_if(lambda submission: submission.call.link.ranges or submission.tool.link.policy.is_retiring)
async def version(
    catalog: LocalCatalog, events: Events, below: Next, submission: Submission
) -> Reply:
    tool, call = submission.tool, submission.call
    check_version(
        tool,
        call.link.ranges,
        catalog.index.tools.get(call.tool, []),
        catalog.known_as(call.tool),
        lambda link: events.tell(RetiringToolCalled(call.caller, link)),
    )
    return await below(submission)
