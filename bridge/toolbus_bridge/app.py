"""Builds the parts of a bridge, hands each what it needs, and runs them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial

from toolbus.broker.signals import BRIDGES, AskBridges
from toolbus.bus import Bus
from toolbus.concurrency.background import Background, every
from toolbus.config.config_file import BridgeSettings, Config
from toolbus.config.policies import Policies
from toolbus.model.errors import BrokerError, SetupError
from toolbus.stores.credentials.room import Room
from toolbus.stores.credentials.upkeep import keep_up
from toolbus_bridge.access.approval_waits import Waits
from toolbus_bridge.access.approvals import Approvals, Consents
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.admin.api import admin_app
from toolbus_bridge.calls.own_tasks import OwnTasks
from toolbus_bridge.calls.path import CallPath
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.catalog.own_lists import OwnLists
from toolbus_bridge.catalog.reports import CheckReports
from toolbus_bridge.credentials.exchange import Exchanger
from toolbus_bridge.credentials.holdings import Holdings
from toolbus_bridge.credentials.links import Links
from toolbus_bridge.credentials.servers import Servers
from toolbus_bridge.credentials.sign_in_waits import SignInWaits
from toolbus_bridge.credentials.sign_ins import SignIns
from toolbus_bridge.http.routes import App
from toolbus_bridge.http.sign_in_pages import SignInPages
from toolbus_bridge.http.tls import Tls
from toolbus_bridge.mcp.endpoint import Endpoint
from toolbus_bridge.mcp.front import Front
from toolbus_bridge.model.events import Events
from toolbus_bridge.observers.audit.auditor import Auditor
from toolbus_bridge.observers.audit.end_records import recent_failures
from toolbus_bridge.observers.preloading import Preloading
from toolbus_bridge.observers.retiring_callers import RetiringCallers
from toolbus_bridge.observers.setbacks import RecentSetbacks
from toolbus_bridge.observers.stats.counter import Counter
from toolbus_bridge.observers.stats.recorder import Recorder
from toolbus_bridge.operating import Operations, Work
from toolbus_bridge.operations.health.troubles import TroubleExchange
from toolbus_bridge.reloading import Reloader

SWEEP_EVERY = 20.0


class Bridge:
    def __init__(
        self, bus: Bus, settings: BridgeSettings, policies: Policies, rules: Rules
    ) -> None:
        self.bus, self._settings = bus, settings
        self.catalog = catalog = LocalCatalog(
            bus.catalog,
            bus.controls,
            bus.connection,
            bus.process,
            settings.keep_listed,
            policies,
            rules.guards,
        )
        self._reports = reports = CheckReports(bus.reports, bus.connection)
        approvals = Approvals(bus.approvals, bus.payloads, bus.disk)
        self.gate = gate = Gate(rules, approvals, Consents(bus.consents), Waits(bus.keys.bucket))
        self._build_observers(events := Events())
        holdings = Holdings(bus.credentials, Servers(catalog, bus.asks), Room(bus.disk))
        own_lists = OwnLists(bus.credentials, catalog, holdings.is_stranger)
        cipher = bus.credentials.bucket.stream.cipher
        self.links = links = Links(cipher, settings.public_url, lambda: gate.rules)
        waits = SignInWaits(holdings, links)
        self._sign_ins = sign_ins = SignIns(holdings, links, waits)
        admit, acting = self._auditor.admit, self._auditor.acting
        self.path = path = CallPath(
            bus, catalog, own_lists, gate, waits, events, admit, acting, settings.task_after
        )
        self.troubles.idle_hooks = lambda: path.hooks.idle_patterns(
            {each.link.tool for each in catalog.known}
        )
        tokens = path.subject_tokens
        self._exchanger = Exchanger(bus.process, bus.asks, tokens, lambda: gate.rules.issuers)
        self.front = Front(
            bus, path, catalog, own_lists, reports, gate.approving, events, settings.search_mode
        )
        self._operations = Operations(
            bus,
            catalog,
            gate,
            path,
            reports,
            self._auditor,
            self.recorder,
            self.troubles,
            self.recent_failures,
            settings.trace_url,
        )
        self._operations.offer(self._retiring_callers, holdings, sign_ins, own_lists)
        self._operations.offer(bus.keys, bus.ledger, OwnTasks(bus.keys, path.followers, path.held))
        self.metrics = self._operations.metrics

    def _build_observers(self, events: Events) -> None:
        bus, catalog = self.bus, self.catalog
        self._auditor = Auditor(events, bus.audit, bus.process, bus.disk, self._is_read_only)
        counter = Counter(events, bus.keys, catalog)
        self.recorder = Recorder(counter, bus.history, bus.connection, bus.process, catalog)
        self.recent_failures = recent_failures(events)
        self.troubles = TroubleExchange(
            bus.process,
            bus.connection,
            bus.inquiries,
            catalog,
            RecentSetbacks(events, catalog.known_as),
        )
        bus.signals.on(AskBridges, self.troubles.answer)
        self._retiring_callers = RetiringCallers(events, bus.retiring_callers)
        self._preloading = self._settings.preload and Preloading(
            events, bus.connection, bus.signals, bus.background, catalog
        )

    def _is_read_only(self, name: str) -> bool:
        offered = self.catalog.offered_as(name)
        return bool(offered) and all(each.definition.is_read_only for each in offered)

    def http_app(self, allow_anonymous: bool = False) -> App:
        self._sign_ins.holdings.admits_strangers = allow_anonymous
        return App(
            self._settings,
            lambda: self.gate.rules,
            Endpoint(self.front),
            admin_app(self._operations.parts),
            self._operations.readiness,
            self._auditor,
            SignInPages(self._sign_ins, self._auditor),
            allow_anonymous,
        )

    def reloader(self, config: Config, tls: Tls) -> Reloader:
        rules, hooks = self.gate.rules, self.path.hooks
        reloader = Reloader(
            config, tls, rules, hooks, self._obey, self._auditor, self.bus.background
        )
        self.troubles.sources.append(reloader.problem)
        return reloader

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Ready for calls inside this block. The bus must be open."""
        bus, path, background = self.bus, self.path, Background()
        try:
            await bus.notices.listen(bus.process, path.followers.hear)
            await bus.step_line.listen(bus.process, path.inner.hear)
            await bus.signals.join(BRIDGES)
            await bus.asks.join("*")
            await bus.repeats.answer_with(path.waiters.standing, background)
            if self._preloading:
                await self._preloading.listen()
            lasting: tuple[Work, ...] = (
                self.catalog.follow,
                partial(self.catalog.heartbeat.run, bus.provision),
                self.front.subscribers.keep_subscribed,
                self._auditor.run,
                path.waiters.run,
                path.lines.run,
                path.orphans.run,
                path.delivered.run,
                *self._operations.work,
                self.recorder.run,
                self._reports.follow,
                self._retiring_callers.run,
                self._exchanger.run,
                partial(keep_up, bus.credentials, bus.disk),
                bus.openings.serve,
                bus.limiter.relay_pauses,
                partial(every, 1.0, self._keep_cache_in_bounds, BrokerError),
                partial(every, SWEEP_EVERY, self._sweep, jitter=0.5),
                partial(every, SWEEP_EVERY, bus.retention.sweep, BrokerError, jitter=0.5),
            )
            for work in lasting:
                background.spawn(work())
            await self.catalog.loaded.wait()
            yield
        finally:
            await path.inner.close()
            await path.followers.close()
            await background.cancel()
            await asyncio.gather(self._auditor.close(), self.recorder.close(), path.waiters.close())

    def _obey(self, rules: Rules, config: Config) -> None:
        """Replace the rules. Calls under way finish under the old ones."""
        before, self.gate.rules = self.gate.rules, rules
        self.catalog.tighten(rules.guards)
        with contextlib.suppress(SetupError):  # They are only compared with the workers'.
            self.catalog.policies = config.policies()
        self.front.subscribers.turn_out(lambda who: not rules.treats_alike(before, who))

    async def _keep_cache_in_bounds(self) -> None:
        if self.catalog.index.cached:
            await self.bus.cache.give_way()

    async def _sweep(self) -> None:
        """Remove what crashes leave behind. It does no harm if several bridges do."""
        bus = self.bus
        for store in (bus.queue, bus.payloads, self.catalog, self.gate.approvals, self.path.held):
            with contextlib.suppress(BrokerError):
                await store.sweep()
