"""Every metric, in a form that suits both Prometheus and OTLP."""

import collections
import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from toolbus.broker.connection import Connection
from toolbus.model.errors import BrokerError
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.observers.stats.fleet import Fleet
from toolbus_bridge.observers.stats.histograms import Histogram
from toolbus_bridge.observers.stats.recorder import Recorder
from toolbus_bridge.observers.stats.tallies import OTHER, Summary, ToolTally
from toolbus_bridge.operations.metrics.gauges import GaugeReader, Gauges, ToolGauges

MetricKind = Literal["counter", "gauge", "histogram"]


class Family(NamedTuple):
    name: str
    """Without the `_total` that Prometheus gives a counter."""
    kind: MetricKind
    text: str
    labels: tuple[str, ...]
    series: dict[Any, Any]
    """A Histogram or a number, by the tuple of its labels' values."""


_OF_CALLS: list[tuple[str, MetricKind, str, Callable[[ToolTally], float | Histogram]]] = [
    ("call_duration_seconds", "histogram", "From acceptance to outcome", lambda t: t.durations),
    ("turn_wait_seconds", "histogram", "Attempts' waits for a turn", lambda t: t.turn_waits),
    ("retries", "counter", "Attempts after a tool's first in a call", lambda t: t.retries),
    ("timeouts", "counter", "Attempts that ran out of time", lambda t: t.timeouts),
    ("fallbacks", "counter", "Calls that went on to a fallback", lambda t: t.fallbacks),
    ("repeats", "counter", "Requests that joined an earlier call", lambda t: t.repeats),
    ("cache_hits", "counter", "Requests that the cache answered", lambda t: t.cache_hits),
    ("deprecated_calls", "counter", "Calls to a version being retired", lambda t: t.deprecated),
    ("cost", "counter", "The cost that a tool reported", lambda t: t.cost),
]
_OF_TOOLS: list[tuple[str, str, Callable[[ToolGauges], float]]] = [
    ("queue_depth", "Calls that no worker has taken", lambda t: t.condition.queued),
    ("calls_held", "Calls that workers hold", lambda t: t.condition.in_progress),
    ("queue_age_seconds", "The oldest queued call's age", lambda t: t.condition.oldest_queued),
    ("tool_workers", "Live workers that serve a tool", lambda t: t.workers),
    ("breaker_open", "Whether a tool's breaker is open", lambda t: t.condition.is_open),
    ("tool_callable", "Whether a call would run now", lambda t: t.is_callable),
    ("timeouts_in_a_row", "The latest attempts that timed out", lambda t: t.timeouts_in_a_row),
]


@dataclass
class Metrics:
    process: str
    recorder: Recorder
    _gauges: GaugeReader
    _catalog: LocalCatalog
    _gate: Gate
    _connection: Connection

    async def families(self) -> list[Family]:
        """A copy of the figures, which another thread may read."""
        recorder, of_the_broker = self.recorder, list[Family]()
        if self._connection.is_up:
            with contextlib.suppress(BrokerError):
                await recorder.store_counts()
            with contextlib.suppress(BrokerError):
                of_the_broker += _of_the_broker(await self._gauges.read())
        recorder.collect()
        own = _own(recorder, self._gate.rules, self._connection.is_up)
        shared = [*_of_the_catalog(recorder.fleet, self._catalog), *of_the_broker]
        alike = [each._replace(text=f"{each.text}; alike on every bridge") for each in shared]
        return [each._replace(name=f"toolbus_{each.name}") for each in (*own, *alike)]


def _own(recorder: Recorder, rules: Rules, is_up: bool) -> Iterator[Family]:
    (totals := Summary()).add(recorder.totals)
    tools = totals.tools.items()
    calls = {(name, outcome): n for name, tool in tools for outcome, n in tool.outcomes.items()}
    yield Family("calls", "counter", "Calls that ended", ("tool", "outcome"), calls)
    for metric, kind, text, read in _OF_CALLS:
        values = {name: value for name, tool in tools if not _is_empty(value := read(tool))}
        yield _by("tool", metric, kind, text, values)
    named = {*rules.callers, rules.anonymous.name}
    costs: dict[str, float] = collections.defaultdict(float)
    for name, caller in totals.callers.items():
        costs[name if name in named else OTHER] += caller.cost
    yield _by("caller", "caller_cost", "counter", "The cost of a caller's calls", costs)
    unknown = totals.unknown_tool_calls
    yield _single("unknown_tool_calls", "counter", "Requests that named no tool", unknown)
    steps = {"list": Histogram(), "catalog": Histogram()} | totals.discovery
    yield _by("step", "discovery_seconds", "histogram", "How long finding tools takes", steps)
    yield _single("broker_connected", "gauge", "Whether this bridge reaches the broker", is_up)
    yield _single("start_timestamp_seconds", "gauge", "When this bridge started", recorder.started)


def _of_the_catalog(fleet: Fleet, catalog: LocalCatalog) -> Iterator[Family]:
    changes = {each.link.tool: fleet.definition_changes[each.link.tool] for each in catalog.known}
    yield _by("tool", "definition_changes", "counter", "New and changed definitions", changes)
    yield _by("result", "registrations", "counter", "Tries to register a tool", fleet.registrations)
    yield _single(
        "missed_heartbeats", "counter", "Beats that did not come", fleet.missed_heartbeats
    )
    yield _single("workers", "gauge", "Live workers", len(catalog.workers))


def _of_the_broker(gauges: Gauges) -> Iterator[Family]:
    for metric, text, read in _OF_TOOLS:
        values = {name: read(tool) for name, tool in gauges.tools.items()}
        yield _by("tool", metric, "gauge", text, values)
    used = {usage.name: usage.used for usage in gauges.usage}
    yield _by("store", "store_bytes", "gauge", "What a store holds", used)
    budgets = {usage.name: usage.budget for usage in gauges.usage if usage.budget < math.inf}
    yield _by("store", "store_budget_bytes", "gauge", "What calls may fill of it", budgets)
    short = {(name, ""): 0 for name in used}
    short |= {(each.store, each.tool): 1 for each in gauges.shortages}
    yield Family("store_filling", "gauge", "Stores short of room", ("store", "tool"), short)
    letters = gauges.dead_letters
    yield _single("dead_letters", "counter", "Dead letters ever written", letters.written)
    yield _single("dead_letters_kept", "gauge", "Dead letters that are kept", letters.kept)
    said = "Dead letters deleted to make room"
    yield _single("dead_letters_pushed_out", "counter", said, letters.pushed_out)
    last = letters.last_written
    yield _single("last_dead_letter_timestamp_seconds", "gauge", "When one was last written", last)


def _is_empty(value: float | Histogram) -> bool:
    return isinstance(value, Histogram) and not value.buckets


def _by(label: str, name: str, kind: MetricKind, text: str, values: dict[str, Any]) -> Family:
    return Family(name, kind, text, (label,), {(key,): value for key, value in values.items()})


def _single(name: str, kind: MetricKind, text: str, value: float) -> Family:
    return Family(name, kind, text, (), {(): value})
