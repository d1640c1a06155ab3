"""Builds the parts of a bridge that serve operators."""

from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from toolbus.broker.signals import AskBridges
from toolbus.bus import Bus
from toolbus.model.audit import AuditRecord
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.calls.path import CallPath
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.catalog.reports import CheckReports
from toolbus_bridge.observers.audit.auditor import Auditor
from toolbus_bridge.observers.stats.recorder import Recorder
from toolbus_bridge.operations.broker_state import BrokerStateReader
from toolbus_bridge.operations.checks.self_tests import SelfTests
from toolbus_bridge.operations.controls import ControlPublisher
from toolbus_bridge.operations.diagnosis.calls import CallInspector
from toolbus_bridge.operations.diagnosis.estimates import Estimator
from toolbus_bridge.operations.diagnosis.finished import FinishedCalls
from toolbus_bridge.operations.diagnosis.inner_calls import InnerCallFinder
from toolbus_bridge.operations.diagnosis.inquiries import InquiryResponder
from toolbus_bridge.operations.diagnosis.live_calls import LiveCallFinder
from toolbus_bridge.operations.diagnosis.workers import WorkerInspector
from toolbus_bridge.operations.forget import Forgetter
from toolbus_bridge.operations.health.recent import RecentEndings
from toolbus_bridge.operations.health.tools import ToolInspector
from toolbus_bridge.operations.health.troubles import TroubleExchange
from toolbus_bridge.operations.health.verdict import Assessor
from toolbus_bridge.operations.leftovers import Leftovers
from toolbus_bridge.operations.letters.index import LetterIndex
from toolbus_bridge.operations.letters.replayer import Replayer
from toolbus_bridge.operations.letters.replays import Replays
from toolbus_bridge.operations.metrics.families import Metrics
from toolbus_bridge.operations.metrics.gauges import GaugeReader
from toolbus_bridge.operations.pins import Pins
from toolbus_bridge.operations.readiness import Readiness

Work = Callable[[], Coroutine[Any, Any, None]]


class Operations:
    def __init__(
        self,
        bus: Bus,
        catalog: LocalCatalog,
        gate: Gate,
        path: CallPath,
        reports: CheckReports,
        auditor: Auditor,
        recorder: Recorder,
        troubles: TroubleExchange,
        recent_failures: Iterable[AuditRecord],
        trace_url: str,
    ) -> None:
        self._bus, self._catalog, self._gate, self._path = bus, catalog, gate, path
        self._broker = BrokerStateReader(
            bus.queue_reader, bus.breakers, bus.disk, bus.settings.max_queued
        )
        self._finder = LiveCallFinder(
            bus.process, bus.inquiries, bus.queue_reader, catalog, self._broker, bus.ledger
        )
        self._finished = FinishedCalls(
            auditor, bus.audit, bus.dead_letters, bus.ledger, bus.keys, bus.payloads, catalog
        )
        self.parts: dict[type, Any] = {}
        """A route of the admin API gets those that it names by type."""
        self.work: list[Work] = []
        """What runs for as long as the bridge does."""
        self.offer(bus.accounts, bus.audit, bus.breakers, bus.cache, bus.catalog, bus.disk)
        self.offer(catalog, gate, path, reports, auditor, recorder, self._finder, self._finished)
        self._build_controls(reports, auditor)
        self._build_calls(recent_failures, trace_url)
        self._build_letters()
        self._build_health(reports, recorder, troubles)

    def offer(self, *parts: object) -> None:
        self.parts |= {type(each): each for each in parts}

    def _build_controls(self, reports: CheckReports, auditor: Auditor) -> None:
        bus, catalog = self._bus, self._catalog
        pins = Pins(bus.process, catalog, auditor)
        publisher = ControlPublisher(bus.signals, catalog)
        forgetter = Forgetter(
            bus.queue,
            bus.queue_reader,
            bus.breakers,
            bus.signals,
            catalog,
            publisher,
            reports,
            self._gate.consents,
        )
        self.offer(pins, publisher, forgetter)
        self.work += (pins.run, publisher.run, forgetter.run)

    def _build_calls(self, recent_failures: Iterable[AuditRecord], trace_url: str) -> None:
        bus, catalog, finder, path = self._bus, self._catalog, self._finder, self._path
        calls = CallInspector(
            finder,
            self._finished,
            path.followers,
            catalog,
            self._gate.approvals,
            self._gate.waits,
            bus.queue,
            bus.background,
            trace_url,
            Estimator(bus.limiter),
        )
        self.offer(InnerCallFinder(calls, self._finished))
        responder = InquiryResponder(
            bus.process,
            bus.inquiries,
            bus.limiter,
            bus.background,
            path.followers,
            path.pacing,
            recent_failures,
        )
        bus.signals.on(AskBridges, responder.answer)
        leftovers = Leftovers(bus.process, catalog, self._broker, finder, path.followers, bus.queue)
        self.offer(calls, WorkerInspector(catalog, self._broker, finder))
        self.work.append(leftovers.run)

    def _build_letters(self) -> None:
        bus = self._bus
        index = LetterIndex(bus.dead_letters, bus.ledger, bus.keys, bus.payloads, bus.background)
        replays = Replays(bus.dead_letters.replays, bus.ledger, bus.queue, self._finder)
        self.offer(index, replays, Replayer(self._finished, replays, self._gate, self._path))

    def _build_health(
        self, reports: CheckReports, recorder: Recorder, troubles: TroubleExchange
    ) -> None:
        bus, catalog, gate, history = self._bus, self._catalog, self._gate, recorder.history
        recent = RecentEndings(bus.audit)
        tools = ToolInspector(
            catalog, self._broker, self._finder, reports, recent, history, troubles
        )
        gauges = GaugeReader(catalog, self._broker, history, bus.dead_letters)
        self_tests = SelfTests(catalog, self._path, reports)
        assessor = Assessor(bus.connection, catalog, troubles, tools, gauges, recorder, self_tests)
        self.metrics = Metrics(bus.process, recorder, gauges, catalog, gate, bus.connection)
        self.readiness = Readiness(bus.connection, catalog, self_tests, lambda: gate.rules)
        self.offer(tools, gauges, assessor, self.metrics)
        self.work.append(self_tests.run)
