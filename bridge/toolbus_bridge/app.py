"""Builds the parts of a bridge, hands each what it needs, and runs them."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator

from toolbus.broker.signals import BRIDGES, AskBridges
from toolbus.bus import Bus
from toolbus.concurrency.background import Background
from toolbus.config.config_file import BridgeSettings, Policies
from toolbus.model.errors import BrokerError
from toolbus_bridge.access.approvals import Approvals, Consents
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.access.misspellings import misspellings
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.calls.path import CallPath
from toolbus_bridge.catalog.directory import Directory
from toolbus_bridge.catalog.reports import Reports
from toolbus_bridge.mcp.front import Front
from toolbus_bridge.model.events import Events
from toolbus_bridge.observers.audit.auditor import Auditor
from toolbus_bridge.observers.preloading import Preloading
from toolbus_bridge.observers.recent_failures import recent_failures
from toolbus_bridge.observers.retiring_callers import RetiringCallers
from toolbus_bridge.observers.stats.counter import Counter
from toolbus_bridge.observers.stats.recorder import Recorder
from toolbus_bridge.operations.checks.self_tests import SelfTests
from toolbus_bridge.operations.conditions import Conditions
from toolbus_bridge.operations.controlling import Controlling
from toolbus_bridge.operations.diagnosis.calls import Calls
from toolbus_bridge.operations.diagnosis.inquiries import InquiryResponder
from toolbus_bridge.operations.diagnosis.survey import Surveyor
from toolbus_bridge.operations.diagnosis.tools import Tools
from toolbus_bridge.operations.forgetting import Forgetting
from toolbus_bridge.operations.pins import Pins

SWEEP_EVERY = 20.0


class Bridge:
    def __init__(
        self, bus: Bus, settings: BridgeSettings, policies: Policies, rules: Rules
    ) -> None:
        self.bus = bus
        self.settings = settings
        events, approvals = Events(), Approvals(bus.approvals, bus.payloads, bus.connection)
        self.gate = gate = Gate(rules, approvals, Consents(bus.consents))
        self.directory = directory = Directory(bus, settings.keep_listed, policies, rules.guards)
        self.reports = Reports(bus)

        self.auditor = Auditor(events, bus.audit, bus.process)
        self.recorder = Recorder(bus, directory, Counter(events, bus.keys, directory))
        self.retiring_callers = RetiringCallers(events, bus.retiring_callers)
        self.recent_failures = failures = recent_failures(events)
        self._preloading = settings.preload and Preloading(
            events, bus.connection, bus.signals, bus.background, directory
        )

        self.dispatcher = path = CallPath(
            bus, directory, gate, events, self.auditor.admit, settings.task_after
        )
        self.front = Front(
            bus, path, directory, self.reports, gate.approving, events, settings.search_mode
        )

        self.conditions = Conditions(bus)
        self.pins = Pins(bus, directory, self.auditor)
        self.controlling = Controlling(bus, directory)
        self.forgetting = Forgetting(
            bus, directory, self.controlling, self.reports, self.gate.consents
        )
        self.self_tests = SelfTests(directory, self.dispatcher, self.reports)
        responder = InquiryResponder(
            bus.process,
            bus.inquiries,
            bus.limiter,
            bus.background,
            path.followers,
            path.pacing,
            failures,
        )
        bus.signals.on(AskBridges, responder.answer)
        surveyor = Surveyor(bus, directory, self.conditions)
        self.tools = Tools(bus, directory, self.conditions, surveyor, self.reports)
        self.calls = Calls(
            bus, directory, surveyor, path.followers, self.gate, self.auditor, settings.trace_url
        )

    @property
    def rules(self) -> Rules:
        return self.gate.rules

    @property
    def warnings(self) -> list[str]:
        """What an operator should look at, though nothing is withheld for it."""
        tools = {tool.link.tool for tool in self.directory.known}
        return [*self.directory.warnings, *misspellings(self.rules, tools)]

    def obey(self, rules: Rules) -> None:
        """Replace the rules. Calls under way finish under the old ones."""
        before, self.gate.rules = self.gate.rules, rules
        self.directory.tighten(rules.guards)
        self.front.subscribers.turn_out(lambda who: not rules.treats_alike(before, who))

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Ready for calls inside this block. The bus must be open."""
        background, directory = Background(), self.directory
        try:
            await self.bus.notices.listen(self.bus.process, self.dispatcher.followers.hear)
            await self.bus.signals.join(BRIDGES)
            await self.bus.repeats.answer_with(self.dispatcher.waiters.standing, background)
            if self._preloading:
                await self._preloading.listen()
            for work in (
                directory.follow,
                directory.beat,
                self.front.subscribers.keep_subscribed,
                self.auditor.run,
                self.dispatcher.waiters.run,
                self.pins.run,
                self.controlling.run,
                self.forgetting.run,
                self.recorder.run,
                self.reports.follow,
                self.self_tests.run,
                self.retiring_callers.run,
                self.bus.openings.serve,
                self.bus.limiter.relay_pauses,
                self._sweep,
            ):
                background.spawn(work())
            await directory.loaded.wait()
            yield
        finally:
            await self.dispatcher.followers.close()
            await background.cancel()
            await asyncio.gather(
                self.auditor.close(), self.recorder.close(), self.dispatcher.waiters.close()
            )

    async def _sweep(self) -> None:
        """Remove what crashes leave behind. It does no harm if several bridges do."""
        bus = self.bus
        while True:
            await asyncio.sleep(SWEEP_EVERY * random.uniform(0.5, 1))
            for store in (bus.queue, bus.payloads, self.directory, self.gate.approvals):
                with contextlib.suppress(BrokerError):
                    await store.sweep()
