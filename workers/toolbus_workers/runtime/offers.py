"""Which tools a worker offers, with which policy, and which it withholds."""

import asyncio
import difflib
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakSet

from toolbus.broker.signals import BRIDGES, Signals, Warm
from toolbus.concurrency.background import Background
from toolbus.config.policies import Policies
from toolbus.model import codec
from toolbus.model.catalog import Definition, Topic
from toolbus.model.errors import SetupError
from toolbus.model.evidence import Evidence
from toolbus.model.policy import SANDBOXED
from toolbus_workers.model.adapting.adapted_tool import adapt, original_of
from toolbus_workers.model.adapting.idle_rules import idle_rules
from toolbus_workers.model.caching import Blind
from toolbus_workers.model.keyring import Keyring
from toolbus_workers.model.source import News, define
from toolbus_workers.model.tool import Tool

log = logging.getLogger(__name__)

_IF_HUNG = (
    "Give the call on that line a timeout, and restart the worker. "
    "Meanwhile, a `fallback` can take the tool's calls."
)


class Offer(NamedTuple):
    tool: Tool
    definition: Definition
    current: Mapping[str, Definition]
    """By queue, what the tool's source has at any time, even once another has replaced it."""


Problems = dict[str, Topic]
"""Sentences for the operator, with what each is about."""


def _is_alike(one: Tool, other: Tool) -> bool:
    """Whether both have one definition. A server lists all of its tools again when one changes."""

    one, other = original_of(one), original_of(other)

    def facts(tool: Tool) -> tuple[object, ...]:
        # Encoded, since to Python 1 and true are equal.
        listing = codec.encode(tool.listing)
        return tool.version, tool.provider, tool.declared, tool.sandbox, tool.needs, listing

    # The same object may have been changed in place.
    return one is not other and facts(one) == facts(other)


def _require_sandbox(tool: Tool, definition: Definition) -> None:
    if definition.policy.risk >= SANDBOXED and not definition.sandbox:
        raise SetupError(
            f"{tool.origin}: {tool.name} has risk {SANDBOXED}, which needs a sandbox. Confine the "
            'worker and start it with --sandbox NAME, or give the decorator sandbox="NAME".'
        )


class SourceOutlet:
    is_dry_run = False

    def __init__(self, offers: "Offers") -> None:
        self._all = offers
        self.keyring: Keyring | None = offers.keyring
        self._said: tuple[Sequence[Tool], Problems] = ((), {})
        self.has_spoken = False
        self.offers: list[Offer] = []
        self._definitions: dict[str, Definition] = {}
        """By queue. Jobs look into this, so it is changed in place."""
        self.problems: Problems = {}
        self.evidence: dict[str, tuple[Evidence, tuple[str, ...]]] = {}
        """By problem, with the tools that it costs."""
        self.offered_before: set[str] = set()
        self.dropped: set[str] = set()
        """Definitions that the source no longer has, so that nobody should wait for them."""
        self.ever_offered = WeakSet[Tool]()
        self.wake: Callable[[], None] = lambda: None

    def offer(self, tools: Sequence[Tool], problems: Sequence[str]) -> None:
        self._take(tools, dict.fromkeys(problems, Topic()))
        keys = {offer.definition.key for offer in self.offers}
        self.dropped, self.offered_before = self.offered_before - keys, keys
        self._all.combine()

    def pause(self, *problems: str, server: str = "") -> None:
        self._take((), dict.fromkeys(problems, Topic(server=server)))
        self._all.combine()

    def explain(self, problem: str, evidence: Evidence, tools: Sequence[str] = ()) -> None:
        self.evidence[problem] = (evidence, tuple(tools))

    def announce(self, news: News) -> None:
        self._all.background.spawn(self._all.signals.send(BRIDGES, news))

    def on_warm(self, wake: Callable[[], None]) -> None:
        self.wake = wake

    def define_again(self) -> None:
        if self.has_spoken:
            self.offers = []
            self._take(*self._said)

    def _take(self, tools: Sequence[Tool], problems: Problems) -> None:
        before = {offer.tool.name: offer for offer in self.offers}
        self.has_spoken, self._said = True, (tools, problems)
        self.offers, self.problems = [], dict(problems)
        self.evidence = {said: each for said, each in self.evidence.items() if said in problems}
        self._definitions.clear()
        for given in tools:
            try:
                self.ever_offered.add(tool := adapt(given, self._all.policies))
                if (known := before.get(tool.name)) and _is_alike(known.tool, tool):
                    definition = known.definition
                else:
                    definition = self._all.define(tool)
                _require_sandbox(tool, definition)
                self._definitions[definition.link_on().queue] = definition
                self.offers.append(Offer(tool, definition, self._definitions))
            except SetupError as error:
                self.problems[f"{error} It is withheld."] = Topic(given.name)


class Offers:
    def __init__(
        self,
        signals: Signals,
        background: Background,
        policies: Policies,
        sandbox: str,
        keyring: Keyring,
        blind: Blind,
    ) -> None:
        self.keyring = keyring
        self._blind = blind
        self.signals = signals
        self.background = background
        self.policies = policies
        self.sandbox = sandbox
        self._outlets: list[SourceOutlet] = []
        self._doubted: set[str] = set()
        self.inherited: set[str] = set()
        """The keys of the definitions that this worker's predecessors served."""
        self.by_queue: dict[str, Offer] = {}
        """What is to be registered. That includes an ailing tool, whose policy still counts."""
        self.problems: Problems = {}
        self.changed = asyncio.Event()
        signals.on(Warm, self._warm)

    def define(self, tool: Tool) -> Definition:
        return define(tool, self.policies, self.sandbox, self._blind)

    def outlet(self) -> SourceOutlet:
        self._outlets.append(SourceOutlet(self))
        return self._outlets[-1]

    def close(self, outlet: SourceOutlet, successor: SourceOutlet | None = None) -> None:
        """Stop listening to a source. Its tools stay listed until a successor leaves them out."""
        self._outlets.remove(outlet)
        if successor:
            successor.offered_before = outlet.offered_before
        self.combine()

    def change_policies(self, policies: Policies) -> None:
        # While these are held, the outlets need not work out the same adaptations again.
        tools = [adapt(offer.tool, policies) for offer in self.by_queue.values()]
        for tool in tools:
            define(tool, policies)
        policies.check({tool.name: tool.declared for tool in tools})
        self.policies = policies
        for outlet in self._outlets:
            outlet.define_again()
        self.combine()

    @property
    def is_incomplete(self) -> bool:
        return not all(outlet.has_spoken for outlet in self._outlets)

    @property
    def evidence(self) -> dict[str, tuple[Evidence, tuple[str, ...]]]:
        return {said: each for outlet in self._outlets for said, each in outlet.evidence.items()}

    @property
    def dropped(self) -> tuple[str, ...]:
        # A source that is down may have them, and their callers should hear why they wait.
        is_down = any(outlet.problems and not outlet.offers for outlet in self._outlets)
        lacking = set() if self.is_incomplete or is_down else set(self.inherited)
        for outlet in self._outlets:
            lacking -= outlet.offered_before
        return tuple(sorted(lacking.union(*(outlet.dropped for outlet in self._outlets))))

    def combine(self) -> None:
        # Different sources have different queues, and bridges settle who gets a shared name.
        offers = [offer for outlet in self._outlets for offer in outlet.offers]
        problems = {said: topic for each in self._outlets for said, topic in each.problems.items()}
        uses = Counter(offer.definition.key for offer in offers)
        self.by_queue = {}
        for offer in offers:
            if offer.tool.ailment:
                problems[offer.tool.ailment] = Topic(offer.tool.name, hangs=True, advice=_IF_HUNG)
            if uses[offer.definition.key] == 1:
                self.by_queue[offer.definition.link_on().queue] = offer
            else:
                name, origin = offer.tool.name, offer.tool.origin
                problems[f"{origin}: {name} is offered twice. It is withheld."] = Topic(name)
        if not self.is_incomplete:
            problems |= dict.fromkeys(self._doubt_rules([each.tool for each in offers]), Topic())
        for problem, topic in problems.items():
            if problem not in self.problems:
                log.warning("%s", f"{problem} {topic.advice}" if topic.advice else problem)
        self.problems = problems
        self.changed.set()
        if not self.is_incomplete:
            withheld = (topic.tool for topic in problems.values() if topic.tool)
            self._doubt_settings({*withheld, *(offer.tool.name for offer in offers)})

    def _warm(self, signal: Warm) -> None:
        for outlet in self._outlets:
            if any(offer.definition.key == signal.key for offer in outlet.offers):
                outlet.wake()

    def _doubt_rules(self, tools: list[Tool]) -> list[str]:
        """Returns what looks like a typo. The rest is only logged, and once."""
        idle = idle_rules(tools, self.policies)
        for said in idle.keys() - self._doubted:
            if not idle[said]:
                self._doubted.add(said)
                log.warning("%s", said)
        return [said for said, is_typo in idle.items() if is_typo]

    def _doubt_settings(self, names: set[str]) -> None:
        """A table for a tool that we lack is another worker's, or a near miss of one of ours."""
        for table in self.policies.without_globs().tools.keys() - names - self._doubted:
            self._doubted.add(table)
            unconfigured = sorted(names - self.policies.tools.keys())
            prefixed = [name for name in unconfigured if name.endswith(f"_{table}")]
            if close := prefixed or difflib.get_close_matches(table, unconfigured, 1, 0.8):
                where = f"{self.policies.path}, [tools.{table}]"
                log.warning("%s: this worker has no such tool. Did you mean %r?", where, close[0])
