"""Resolve the chain of a call: the tool that was called, then its fallbacks, depth first."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from msgspec.structs import replace

from toolbus.model.bounds import MAX_LINKS
from toolbus.model.envelopes import Link
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Failure
from toolbus.model.policy import DEFAULTS, Adapted
from toolbus.model.tools.restrictions import way_round
from toolbus.stores.controls import paused
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.refusal import NO_WORKER

log = logging.getLogger(__name__)

Chain = list[tuple[CatalogEntry, Link]]


async def resolve(
    catalog: LocalCatalog,
    called: CatalogEntry,
    first: Link,
    who: Caller,
    arguments: dict[str, Any],
    is_allowed: Callable[[CatalogEntry, Link], Awaitable[bool]],
) -> tuple[Chain, tuple[Failure, ...]]:
    """The links that can take these arguments, and the failures of those skipped at the start."""
    tried = {called.link.tool}

    def fallbacks_of(link: Link, restricted: list[Adapted]) -> Iterator[tuple[CatalogEntry, Link]]:
        for fallback in link.policy.fallback:
            ranges = who.ranges_for(fallback.tool)
            listed = catalog.index.tool(fallback.tool, ranges)
            tool = listed or catalog.find_absent(fallback.tool, ranges)
            if fallback.tool in tried or not tool:
                continue
            tried.add(fallback.tool)
            names = {name: link.rename.get(name, name) for name in arguments}
            names = {name: fallback.rename.get(own, own) for name, own in names.items()}
            rename = {old: new for old, new in names.items() if old != new}
            onward = replace(tool.link, rename=rename, ranges=ranges)
            carried = [_renamed(each, fallback.rename) for each in restricted]
            if not listed:
                pass  # It only leads to its own fallbacks.
            elif not tool.stage.runs:
                log.warning("%s is retired, so it cannot stand in for %s.", onward.tool, link.tool)
            elif problems := _problems(tool, onward.renamed(arguments), carried):
                log.warning("%s cannot stand in for %s: %s.", onward.tool, link.tool, problems)
            elif called.has_output_schema and not (
                tool.has_output_schema or tool.link.policy.idempotent
            ):
                log.warning(
                    "%s would run, but has no result for %s.", onward.tool, called.link.tool
                )
            else:
                yield tool, onward
            yield from fallbacks_of(onward, carried)

    restricted = [each for each in called.link.policy.adapted if each.how != DEFAULTS]
    able = list(fallbacks_of(called.link, restricted))
    allowed = [each for each in able if await is_allowed(*each)]
    chain = [(called, first), *allowed][:MAX_LINKS]
    skipped = []
    # The last link is never skipped: it waits out a restart.
    while len(chain) > 1 and (failure := _reason_to_skip(catalog, chain)):
        (_, gone), (tool, link) = chain[:2]
        skipped.append(failure)
        chain[:2] = [(tool, _with_marks_of(gone, link))]
    return chain, tuple(skipped)


def _renamed(rule: Adapted, rename: dict[str, str]) -> Adapted:
    return replace(rule, path=(rename.get(rule.path[0], rule.path[0]), *rule.path[1:]))


def _problems(tool: CatalogEntry, arguments: dict[str, Any], carried: list[Adapted]) -> str | None:
    """`carried` is what the called tool hides or fixes, under this tool's names."""
    # The schema of a personal tool may be another caller's, so `is_allowed` sees to that.
    problems = None if tool.is_personal else tool.arguments.problems(arguments)
    return problems or way_round(carried, tool.input_schema, tool.link.policy, arguments)


def _reason_to_skip(catalog: LocalCatalog, chain: Chain) -> Failure | None:
    link = chain[0][1]
    if catalog.is_paused(link):
        # With no fallback that could take the call, it had better wait for the pause to end.
        later = (each for _, each in chain[1:] if not catalog.is_paused(each))
        return paused(link) if any(map(catalog.is_live, later)) else None
    return None if catalog.is_live(link) else no_worker(link)


def _with_marks_of(skipped: Link, link: Link) -> Link:
    """What a skipped tool marks as sensitive stays so, though its link leaves the call."""
    if not (marked := skipped.policy.sensitive):
        return link
    as_given = (given for given, own in skipped.rename.items() if own in marked)
    sensitive = tuple(dict.fromkeys((*link.policy.sensitive, *marked, *as_given)))
    return replace(link, policy=replace(link.policy, sensitive=sensitive))


def no_worker(link: Link) -> Failure:
    return Failure(link.tool, Kind.UNAVAILABLE, NO_WORKER, retry_after=5.0)
