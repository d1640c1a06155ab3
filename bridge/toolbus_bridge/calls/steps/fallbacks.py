"""Give the call its chain: the fallbacks that this caller may use, with these arguments."""

from toolbus.broker.connection import persist
from toolbus.concurrency.steps import only_for, only_if
from toolbus.model.envelopes import Link
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.calls import chains
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.catalog.own_lists import OwnLists
from toolbus_bridge.credentials.holdings import Holdings
from toolbus_bridge.model.replies import Reply


def _may_fall_back(submission: Submission) -> bool:
    request = submission.request
    # A fallback would know nothing of the steps that a replay goes on from.
    return not (request.only_lists or request.lineage.is_resumed)


@only_for(lambda traits: traits.has_fallback)
@only_if(_may_fall_back)
async def fallbacks(
    catalog: LocalCatalog,
    gate: Gate,
    holdings: Holdings,
    own_lists: OwnLists,
    below: Next,
    submission: Submission,
) -> Reply:
    request, tool, call = submission.request, submission.tool, submission.call
    who, by, hooks = request.client.who, submission.queue_by, submission.hooks

    async def may_stand_in(other: CatalogEntry, link: Link) -> bool:
        if request.parent and request.parent.refusal_of(other.definition):
            return False
        needs = other.definition.needs
        if (needs and call.is_stranger) or await holdings.missing(needs, who.name):
            return False
        if other.is_personal:
            own = await own_lists.as_listed(other, who.name)
            if own.arguments.problems(link.renamed(request.arguments)) if own else other.is_adapted:
                return False
        if not await gate.lets_stand_in(who, other, call):
            return False
        return not hooks or await hooks.lets_stand_in(link, call.deadline)

    chain, call.hop.failures = await chains.resolve(
        catalog,
        tool,
        call.link,
        who,
        request.arguments,
        lambda other, link: persist(lambda: may_stand_in(other, link), by),
    )
    submission.chain, links = zip(*chain, strict=True)
    call.links = (*(link.giving_way() for link in links[:-1]), links[-1])
    if hooks:
        call.hooks = tuple(hooks.marks)
        hooks.seal()
    if submission.judge:  # Otherwise it is another caller's.
        call.output_schema = tool.output_schema
    return await below(submission)
