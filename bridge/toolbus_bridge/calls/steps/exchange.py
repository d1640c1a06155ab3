"""Keep the caller's token for a link that has it exchanged, and name it in the call.

The called tool is seen to before anybody is asked for approval, and its fallbacks once they are
known. A call that may be held as a task has it kept for them at once, since its request will be
gone by then. A fallback without a token fails only if its turn comes.
"""

import contextlib
from collections.abc import Iterable

from toolbus.concurrency.steps import only_for, only_if
from toolbus.model.credentials import Lack, Need, Way
from toolbus.model.errors import Kind
from toolbus.model.policy import CONFIRMED_ONCE
from toolbus.stores.credentials.store import NoKeyError
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.credentials.exchange_tokens import SubjectTokens
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import Reply


def _exchanged(tools: Iterable[CatalogEntry]) -> list[Need]:
    return [need for each in tools for need in each.definition.needs if need.way is Way.EXCHANGE]


def _may_be_held_with_fallbacks(submission: Submission) -> bool:
    policy, channel = submission.tool.link.policy, submission.request.channel
    return bool(policy.fallback) and policy.risk >= CONFIRMED_ONCE and channel.takes_tasks


def _fallbacks(catalog: LocalCatalog, tool: CatalogEntry, who: Caller) -> list[CatalogEntry]:
    """All that could stand in for this caller, at any depth."""
    found = [tool]
    for each in found:
        for name in (fallback.tool for fallback in each.link.policy.fallback):
            if (other := catalog.index.tool(name, who.ranges_for(name))) and other not in found:
                found.append(other)
    return [each for each in found[1:] if who.may_use(each.link)]


@only_for(lambda traits: traits.needs_credentials or (traits.has_fallback and traits.is_risky))
async def exchange(
    catalog: LocalCatalog, subject_tokens: SubjectTokens, below: Next, submission: Submission
) -> Reply:
    for need in _exchanged([submission.tool]):
        try:
            has_token = await _keep(subject_tokens, need, submission)
        except NoKeyError as error:
            raise RefusedError(Kind.UNAVAILABLE, f"needs your token, but {error}") from None
        if not has_token:
            lack = Lack(need)
            raise RefusedError(Kind.PERMISSION, lack.reason, advice=_advice(submission), lack=lack)
    if _may_be_held_with_fallbacks(submission):
        others = _fallbacks(catalog, submission.tool, submission.request.client.who)
        await _keep_for(subject_tokens, others, submission)
    return await below(submission)


@only_for(lambda traits: traits.has_fallback)
@only_if(lambda submission: len(submission.chain) > 1 or submission.call.hop.failures)
async def exchange_for_fallbacks(
    subject_tokens: SubjectTokens, below: Next, submission: Submission
) -> Reply:
    await _keep_for(subject_tokens, submission.chain, submission)
    return await below(submission)


async def _keep_for(
    tokens: SubjectTokens, tools: Iterable[CatalogEntry], submission: Submission
) -> None:
    with contextlib.suppress(NoKeyError):
        for need in _exchanged(tools):
            await _keep(tokens, need, submission)


async def _keep(tokens: SubjectTokens, need: Need, submission: Submission) -> bool:
    client, call = submission.request.client, submission.call
    if client.is_stand_in:  # Whoever replays a call has no say over its caller's token.
        return False
    # A task that has waited for approval has only the id of the token with which it was made.
    earlier = submission.request.channel.token_id
    token = client.who.token or (earlier and await tokens.find(need.name, call.caller, earlier))
    if not token or token.has_expired:
        return False
    await tokens.keep(need.name, call.caller, token)
    call.token_id = token.id
    return True


def _advice(submission: Submission) -> str:
    request = submission.request
    if request.client.is_stand_in:
        return "ask its caller to make the call again, since a replay has no token of theirs"
    if request.client.who.token or request.channel.token_id:
        return "call again with a new token, since yours has expired"
    return "sign in to the bus through your identity provider, and call again"
