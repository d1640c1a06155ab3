"""The parts of a bridge that every transport shares, and which of them serves each method."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Callable, Collection
from functools import partial
from typing import Any

from mcp import MCPError
from mcp_types import INVALID_PARAMS

from toolbus.broker.connection import persist
from toolbus.broker.signals import BRIDGES
from toolbus.bus import Bus
from toolbus.concurrency.background import Background
from toolbus.config.config_file import BridgeSettings, Policies
from toolbus.model.errors import BrokerError
from toolbus_bridge.access import approving
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.access.misspellings import misspellings
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.calls.libraries import Libraries
from toolbus_bridge.calls.path import Dispatcher
from toolbus_bridge.calls.questions import take_response
from toolbus_bridge.calls.repeats.waiters import Waiters
from toolbus_bridge.calls.tracking.following import Following
from toolbus_bridge.catalog.directory import Directory
from toolbus_bridge.catalog.reports import Reports
from toolbus_bridge.mcp.cancellations import Cancellations
from toolbus_bridge.mcp.search_listings import LISTINGS, SEARCH
from toolbus_bridge.mcp.search_mode import SearchMode
from toolbus_bridge.mcp.sessions import Session, Sessions
from toolbus_bridge.mcp.subscribers import Subscribers
from toolbus_bridge.mcp.tasks import Tasks
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.request import Request
from toolbus_bridge.observers.audit.auditor import Auditor
from toolbus_bridge.observers.preloading import Preloading
from toolbus_bridge.observers.stats.counter import Counter
from toolbus_bridge.observers.stats.recorder import Recorder
from toolbus_bridge.operations.broker_state import BrokerStateReader
from toolbus_bridge.operations.checks.self_tests import SelfTests
from toolbus_bridge.operations.controls import ControlPublisher
from toolbus_bridge.operations.diagnosis.calls import CallInspector
from toolbus_bridge.operations.diagnosis.finished import FinishedCalls
from toolbus_bridge.operations.diagnosis.inquiries import InquiryResponder
from toolbus_bridge.operations.diagnosis.live_calls import LiveCallFinder
from toolbus_bridge.operations.diagnosis.tools import ToolInspector
from toolbus_bridge.operations.forget import Forgetter
from toolbus_bridge.operations.metrics.families import Metrics
from toolbus_bridge.operations.metrics.gauges import GaugeReader
from toolbus_bridge.operations.pins import Pins

SWEEP_EVERY = 20.0
PAGE_SIZE = 2000


class Bridge:
    def __init__(
        self, bus: Bus, settings: BridgeSettings, policies: Policies, rules: Rules
    ) -> None:
        self.bus = bus
        self.settings = settings
        self.gate = Gate(bus, rules)
        self.auditor = Auditor(bus)
        self.directory = directory = Directory(
            bus.catalog,
            bus.controls,
            bus.connection,
            bus.process,
            settings.keep_listed,
            policies,
            rules.guards,
        )
        self.recorder = Recorder(
            Counter(bus, directory), bus.history, bus.connection, bus.process, directory
        )
        self._following = Following(bus, directory, self.auditor, self.recorder.counter)
        self.sessions = Sessions(bus)
        self.tasks = Tasks(bus, self._following, settings.task_after)
        self._waiters = Waiters(bus, self._following.supersede)
        self.cancellations = Cancellations(bus, self._waiters.take_back)
        self.dispatcher = Dispatcher(
            bus,
            directory,
            self.gate,
            self.auditor,
            self._following,
            self.sessions,
            self.tasks,
            self._waiters,
        )
        self.reports = Reports(bus.reports, bus.connection)
        self.search_mode = SearchMode(
            directory, self.dispatcher, self.reports, settings.search_mode
        )
        self.libraries = Libraries(directory, self.dispatcher, self._following.links)
        self.subscribers = Subscribers(bus, directory, self.libraries, self.sessions)
        self._responder = InquiryResponder(bus, self._following, self.gate, self.auditor)
        self._build_operations()

    def _build_operations(self) -> None:
        """The parts for operators. A route gets those in `admin_parts` that it names by type."""
        bus, directory, gate, auditor = self.bus, self.directory, self.gate, self.auditor
        bucket, recorder, reports = bus.catalog.bucket, self.recorder, self.reports
        broker = BrokerStateReader(bus.queue_reader, bus.breakers, bus.settings.max_queued)
        pins = Pins(bucket, bus.process, directory, auditor)
        publisher = ControlPublisher(bus.controls, bucket, bus.signals, directory)
        forgetter = Forgetter(
            bucket,
            bus.queue,
            bus.queue_reader,
            bus.breakers,
            bus.signals,
            directory,
            publisher,
            reports,
            gate.consents,
        )
        finder = LiveCallFinder(
            bus.process, bus.inquiries, bus.controls, bus.queue_reader, directory, broker
        )
        finished = FinishedCalls(
            auditor, bus.audit, bus.dead_letters, bus.ledger, bus.keys, bus.payloads, directory
        )
        calls = CallInspector(
            finder,
            finished,
            self._following,
            directory,
            gate.approvals,
            bus.controls,
            bus.queue,
            bus.background,
            self.settings.trace_url,
        )
        tools = ToolInspector(bus.controls, bus.audit, directory, broker, finder, reports)
        gauges = GaugeReader(directory, broker, recorder.history, bus.dead_letters)
        self.metrics = Metrics(bus.process, recorder, gauges, directory, gate, bus.connection)
        self.self_tests = SelfTests(directory, self.dispatcher, reports)
        self._operations_work = (pins.run, publisher.run, forgetter.run, self.self_tests.run)
        parts = (
            *(bus.audit, bus.breakers, directory, reports, gate, auditor, recorder),
            *(self.dispatcher, self.dispatcher.retiring_callers),
            *(pins, publisher, forgetter, finished, calls, tools, gauges, self.metrics),
        )
        self.admin_parts = {type(each): each for each in parts}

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
        self.subscribers.turn_out(lambda who: not rules.treats_alike(before, who))

    async def take_response(self, who: Caller, message: dict[str, Any]) -> bool:
        """Pass on an older client's response, if it is to one of our requests."""
        if not (named := str(message.get("id"))).startswith(approving.PREFIX):
            return await take_response(self.bus, who.name, message)
        with contextlib.suppress(BrokerError):  # No answer means no.
            take = partial(self.gate.approving.take_answer, who, named, message.get("result"))
            await persist(take, time.time() + 10)
        return True

    async def serve(self, request: Request) -> dict[str, Any]:
        """A whole result if it came over the bus, else the fields that are ours to give."""
        index, client, who = self.directory.index, request.client, request.client.who
        match request.method:
            case "tools/call" if self.search_mode.serves(who, request.given["name"]):
                with self.recorder.counter.listing(request.given["name"] == SEARCH):
                    return await self.search_mode.serve(request)
            case "tools/call":
                return await self.dispatcher.call_tool(request)
            case "tools/list" if self.search_mode.shortens(request):
                return _page(request, "tools", LISTINGS, LISTINGS.__getitem__)
            case "tools/list":
                tools = index.tools_for(who)
                return _page(
                    request,
                    "tools",
                    tools,
                    lambda n: self.reports.listing(tools[n], client.is_modern),
                )
            case "prompts/list":
                names = [
                    name for name, each in index.prompts.items() if who.may_use(each.link, name)
                ]
                return _page(request, "prompts", names, index.prompt_listings.__getitem__)
            case "prompts/get":
                return await self.libraries.get_prompt(request)
            case "resources/list":
                return await self.libraries.list_resources(request)
            case "resources/templates/list":
                listings = self.libraries.templates(who)
                return _page(request, "resourceTemplates", listings, listings.__getitem__)
            case "resources/read":
                return await self.libraries.read(request)
            case "completion/complete":
                return await self.libraries.complete(request) or {}
            case "resources/subscribe":
                await self.libraries.subscribe(request, request.given["uri"])
        await self.sessions.change(client, lambda session: _apply(request, session))
        return {}

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Ready for calls inside this block. The bus must be open."""
        background, directory = Background(), self.directory
        try:
            await self._following.listen()
            await self.bus.signals.join(BRIDGES)
            await self.bus.repeats.answer_with(self._waiters.standing, background)
            if self.settings.preload:
                self.dispatcher.preloading = Preloading(self.bus, directory)
                await self.dispatcher.preloading.listen()
            for work in (
                directory.follow,
                partial(directory.beat, self.bus.provision),
                self.subscribers.keep_subscribed,
                self.auditor.run,
                self._waiters.run,
                *self._operations_work,
                self.recorder.run,
                self.reports.follow,
                self.dispatcher.retiring_callers.run,
                self.bus.openings.serve,
                self.bus.limiter.relay_pauses,
                self._sweep,
            ):
                background.spawn(work())
            await directory.loaded.wait()
            yield
        finally:
            await self._following.close()
            await background.cancel()
            await asyncio.gather(self.auditor.close(), self.recorder.close(), self._waiters.close())

    async def _sweep(self) -> None:
        """Remove what crashes leave behind. It does no harm if several bridges do."""
        bus = self.bus
        while True:
            await asyncio.sleep(SWEEP_EVERY * random.uniform(0.5, 1))
            for store in (bus.queue, bus.payloads, self.directory, self.gate.approvals):
                with contextlib.suppress(BrokerError):
                    await store.sweep()


def _apply(request: Request, session: Session) -> None:
    if request.method == "logging/setLevel":
        session.log_level = request.given["level"]
    else:
        uri = request.given["uri"]
        others = [each for each in session.uris if each != uri]
        session.uris = [*others, uri] if request.method == "resources/subscribe" else others


def _page(
    request: Request, key: str, names: Collection[str], listing: Callable[[str], object]
) -> dict[str, Any]:
    """A cursor holds the last name, so it works on any bridge and when the list has changed."""
    cursor = request.given.get("cursor") or "after:"
    if not cursor.startswith("after:"):
        raise MCPError(INVALID_PARAMS, "Invalid cursor")
    rest = sorted(name for name in names if f"after:{name}" > cursor)
    more = {"nextCursor": f"after:{rest[PAGE_SIZE - 1]}"} if len(rest) > PAGE_SIZE else {}
    return {key: [listing(name) for name in rest[:PAGE_SIZE]], **more}
