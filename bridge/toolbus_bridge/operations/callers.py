"""Each caller's terms, what it did in a window of history, and what it has under way."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from toolbus.broker.signals import AskBridges
from toolbus.config.config_file import ANONYMOUS
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.model.caller import PRIORITIES
from toolbus_bridge.observers.stats.tallies import CANCELLED, OTHER, CallerTally
from toolbus_bridge.operations.balances import CallerBudget
from toolbus_bridge.operations.diagnosis.live_calls import CallerLoad, LiveCallFinder

_PRIORITY_NAMES = {factor: name for name, factor in PRIORITIES.items()}


class CallerTerms(Struct):
    """As this bridge's file gives them."""

    roles: list[str]
    share: float
    priority: str
    calls_per_second: float | None
    """Null if it has no rate of its own."""
    burst: int | None
    max_result: int | None = None
    """In bytes: the smallest of its own and its roles'. Null if it has none."""


class CallerView(Struct, kw_only=True):
    caller: str
    """`(other)` stands for all beyond the 500 that a window names."""
    terms: CallerTerms | None
    """Null if unknown: the file does not name it, and no token's roles are on record."""
    budget: CallerBudget | None = None
    calls: int
    failures: int | None
    """Null, as `cancelled` is, if an older bridge has counted some of its calls."""
    cancelled: int | None
    repeats: int
    cost: float
    queued: int
    in_progress: int
    """These two are of now, whatever the window."""


async def under_way(finder: LiveCallFinder) -> tuple[list[CallerLoad], list[str]]:
    """Each caller's calls of each tool, and what that count may lack. Raises BrokerError."""
    calls = await finder.ask_bridges(AskBridges())
    await finder.add_unfollowed(calls, "")
    await finder.add_holdings(calls)
    return [load for loads in calls.by_caller().values() for load in loads], calls.warnings


def caller_views(
    rules: Rules, tallies: dict[str, CallerTally], loads: Iterable[CallerLoad]
) -> list[CallerView]:
    """Those with the most calls queued come first, and then the busiest."""
    by_caller: dict[str, list[CallerLoad]] = defaultdict(list)
    for load in loads:
        by_caller[load.caller].append(load)
    views = []
    for name in {*rules.callers, *tallies, *by_caller}:
        tally = tallies.get(name, CallerTally())
        view = CallerView(
            caller=name,
            terms=_terms(rules, name, tally.roles),
            calls=tally.calls,
            failures=tally.failures,
            cancelled=None if tally.failures is None else tally.outcomes.get(CANCELLED, 0),
            repeats=tally.repeats,
            cost=tally.cost,
            queued=sum(each.queued for each in by_caller[name]),
            in_progress=sum(each.in_progress for each in by_caller[name]),
        )
        views.append(view)
    return sorted(views, key=lambda each: (-each.queued, -each.calls, each.caller))


def _terms(rules: Rules, name: str, claimed: tuple[str, ...]) -> CallerTerms | None:
    has_token = rules.issuers and name != OTHER and (claimed or not rules.claimable)
    if not (name == ANONYMOUS or name in rules.callers or has_token):
        return None
    who = rules.anonymous if name == ANONYMOUS else rules.caller(name, claimed)
    rate, burst = (1 / who.pace[0], who.pace[1]) if who.pace else (None, None)
    priority = _PRIORITY_NAMES[who.priority]
    return CallerTerms([*who.role_names], who.share, priority, rate, burst, who.max_result)
