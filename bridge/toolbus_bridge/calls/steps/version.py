"""Refuse a version that is outside the caller's range, or has been retired."""

from toolbus.concurrency.steps import only_for
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.catalog.version_choice import check_version
from toolbus_bridge.model.events import Events, RetiringToolCalled
from toolbus_bridge.model.replies import Reply


@only_for(lambda traits: traits.has_version_rule)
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
