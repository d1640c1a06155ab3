"""Which tools a worker offers, with which policy, and which it withholds."""

import asyncio
import difflib
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from toolbus.broker.signals import BRIDGES, Signals, Warm
from toolbus.concurrency.background import Background
from toolbus.config.policies import Policies
from toolbus.model import codec
from toolbus.model.catalog import Definition, Topic
from toolbus.model.errors import SetupError
from toolbus.model.policy import SANDBOXED
from toolbus_workers.model.source import News, Outlet, define
from toolbus_workers.model.tool import Tool

log = logging.getLogger(__name__)


class Offer(NamedTuple):
    tool: Tool
    definition: Definition


Problems = dict[str, Topic]
"""Sentences for the operator, with what each is about."""


def _is_alike(one: Tool, other: Tool) -> bool:
    """Whether both have one definition. A server lists all of its tools again when one changes."""

    def facts(tool: Tool) -> tuple[object, ...]:
        # Encoded, since to Python 1 and true are equal.
        return tool.version, tool.provider, tool.declared, tool.sandbox, codec.encode(tool.listing)

    # The same object may have been changed in place.
    return one is not other and facts(one) == facts(other)


def _require_sandbox(tool: Tool, definition: Definition) -> None:
    if definition.policy.risk >= SANDBOXED and not definition.sandbox:
        raise SetupError(
            f"{tool.origin}: {tool.name} has risk {SANDBOXED}, which needs a sandbox. Confine the "
            'worker and start it with --sandbox NAME, or give the decorator sandbox="NAME".'
        )


class _BusOutlet:
    def __init__(self, offers: "Offers") -> None:
        self._all = offers
        self._offered_before: set[str] = set()
        self.has_spoken = False
        self.offers: list[Offer] = []
        self.problems: Problems = {}
        self.dropped: set[str] = set()
        """Definitions that the source no longer has, so that nobody should wait for them."""

    def offer(self, tools: Sequence[Tool], problems: Sequence[str]) -> None:
        offers, withheld = [], dict.fromkeys(problems, Topic())
        before = {offer.tool.name: offer for offer in self.offers}
        for tool in tools:
            try:
                if (known := before.get(tool.name)) and _is_alike(known.tool, tool):
                    definition = known.definition
                else:
                    definition = define(tool, self._all.policies, self._all.sandbox)
                _require_sandbox(tool, definition)
                offers.append(Offer(tool, definition))
            except SetupError as error:
                withheld[f"{error} It is withheld."] = Topic(tool.name)
        keys = {offer.definition.key for offer in offers}
        self.dropped, self._offered_before = self._offered_before - keys, keys
        self._set(offers, withheld)

    def pause(self, *problems: str, server: str = "") -> None:
        self._set([], dict.fromkeys(problems, Topic(server=server)))

    def announce(self, news: News) -> None:
        self._all.background.spawn(self._all.signals.send(BRIDGES, news))

    def on_warm(self, wake: Callable[[], None]) -> None:
        def hear(signal: Warm) -> None:
            if any(offer.definition.key == signal.key for offer in self.offers):
                wake()

        self._all.signals.on(Warm, hear)

    def _set(self, offers: list[Offer], problems: Problems) -> None:
        self.has_spoken, self.offers, self.problems = True, offers, problems
        self._all.combine()


class Offers:
    def __init__(
        self, signals: Signals, background: Background, policies: Policies, sandbox: str
    ) -> None:
        self.signals = signals
        self.background = background
        self.policies = policies
        self.sandbox = sandbox
        self._outlets: list[_BusOutlet] = []
        self._doubted: set[str] = set()
        self.by_queue: dict[str, Offer] = {}
        self.definitions: dict[str, Definition] = {}
        """Also by queue. Jobs look into this, so it is changed in place."""
        self.problems: Problems = {}
        self.changed = asyncio.Event()

    def outlet(self) -> Outlet:
        self._outlets.append(_BusOutlet(self))
        return self._outlets[-1]

    @property
    def is_incomplete(self) -> bool:
        return not all(outlet.has_spoken for outlet in self._outlets)

    @property
    def dropped(self) -> tuple[str, ...]:
        return tuple(sorted(key for outlet in self._outlets for key in outlet.dropped))

    def combine(self) -> None:
        # Different sources have different queues, and bridges settle who gets a shared name.
        offers = [offer for outlet in self._outlets for offer in outlet.offers]
        problems = {said: topic for each in self._outlets for said, topic in each.problems.items()}
        uses = Counter(offer.definition.key for offer in offers)
        self.by_queue = {}
        for offer in offers:
            if uses[offer.definition.key] == 1:
                self.by_queue[offer.definition.link_on().queue] = offer
            else:
                name, origin = offer.tool.name, offer.tool.origin
                problems[f"{origin}: {name} is offered twice. It is withheld."] = Topic(name)
        self.definitions.clear()
        self.definitions |= {queue: each.definition for queue, each in self.by_queue.items()}
        for problem in problems:
            if problem not in self.problems:
                log.warning("%s", problem)
        self.problems = problems
        self.changed.set()
        if not self.is_incomplete:
            self._doubt_settings({offer.tool.name for offer in offers})

    def _doubt_settings(self, names: set[str]) -> None:
        """A table for a tool that we lack is another worker's, or a near miss of one of ours."""
        for table in self.policies.without_globs().tools.keys() - names - self._doubted:
            self._doubted.add(table)
            unconfigured = sorted(names - self.policies.tools.keys())
            prefixed = [name for name in unconfigured if name.endswith(f"_{table}")]
            if close := prefixed or difflib.get_close_matches(table, unconfigured, 1, 0.8):
                where = f"{self.policies.path}, [tools.{table}]"
                log.warning("%s: this worker has no such tool. Did you mean %r?", where, close[0])
