"""The way of a call through the bridge.

A request goes down STEPS to `Dispatcher`, which publishes its call and waits for a worker to take
it through the steps of `toolbus_workers.runtime.serving`. Each step wraps the ones below it. A step
that finds an earlier call for the request goes straight to `Dispatcher`, past those in between.
Below `envelope`, a call meets only the steps that its `Traits` ask for.
"""

import asyncio
from collections.abc import Awaitable, Callable

from mcp import MCPError
from mcp_types import INVALID_PARAMS

from toolbus.bus import Bus
from toolbus.concurrency.room import MIB, Room, Rooms
from toolbus.concurrency.steps import chain, chain_by_traits
from toolbus.config import values
from toolbus.model.envelopes import Call
from toolbus.model.recent import Recent
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.calls.admission import Admission
from toolbus_bridge.calls.affinity import Affinity
from toolbus_bridge.calls.budgets import Budgets
from toolbus_bridge.calls.cache.hits import Hits
from toolbus_bridge.calls.cache.naming import Naming
from toolbus_bridge.calls.cache.runs import Runs
from toolbus_bridge.calls.cache.state_changes import StateChanges
from toolbus_bridge.calls.delivered import DeliveredResults
from toolbus_bridge.calls.dispatcher import Dispatcher
from toolbus_bridge.calls.fitting.cutter import Cutter
from toolbus_bridge.calls.held_tasks import Acting, HeldTasks
from toolbus_bridge.calls.idempotency import IdempotencyKeys
from toolbus_bridge.calls.inner.outer_calls import OuterCalls
from toolbus_bridge.calls.inner.sender import Sender
from toolbus_bridge.calls.inner.server import InnerCallServer
from toolbus_bridge.calls.inner.step_counts import StepCounts
from toolbus_bridge.calls.inner.step_records import StepRecords
from toolbus_bridge.calls.inner.waits import ToolWaits
from toolbus_bridge.calls.pickup import Pickup
from toolbus_bridge.calls.questions import Questions
from toolbus_bridge.calls.repeats.recognition import Recognition
from toolbus_bridge.calls.repeats.waiters import Waiters
from toolbus_bridge.calls.resource_links import ResourceLinks
from toolbus_bridge.calls.steps.approval import approval
from toolbus_bridge.calls.steps.approver_wait import approver_wait
from toolbus_bridge.calls.steps.arguments import arguments
from toolbus_bridge.calls.steps.at_most_once import at_most_once
from toolbus_bridge.calls.steps.audit_first import audit_first
from toolbus_bridge.calls.steps.batch import batch
from toolbus_bridge.calls.steps.budget import budget
from toolbus_bridge.calls.steps.cache import cache
from toolbus_bridge.calls.steps.caller_rate import Pacing, caller_rate
from toolbus_bridge.calls.steps.client_timeout import client_timeout
from toolbus_bridge.calls.steps.conversion import conversion
from toolbus_bridge.calls.steps.credentials import credentials
from toolbus_bridge.calls.steps.delivery import delivery
from toolbus_bridge.calls.steps.disk_space import disk_space
from toolbus_bridge.calls.steps.earlier_call import earlier_call
from toolbus_bridge.calls.steps.envelope import envelope
from toolbus_bridge.calls.steps.exchange import exchange, exchange_for_fallbacks
from toolbus_bridge.calls.steps.fallbacks import fallbacks
from toolbus_bridge.calls.steps.hooks import hooks
from toolbus_bridge.calls.steps.hooks_at_pickup import hooks_at_pickup
from toolbus_bridge.calls.steps.idempotency_key import idempotency_key
from toolbus_bridge.calls.steps.inner_call import deadlock, parentage, reach
from toolbus_bridge.calls.steps.max_result import max_result, max_result_of_task
from toolbus_bridge.calls.steps.own_instance import own_instance
from toolbus_bridge.calls.steps.own_listing import own_listing
from toolbus_bridge.calls.steps.refusals import refusals
from toolbus_bridge.calls.steps.repeats import repeats
from toolbus_bridge.calls.steps.resume import resume
from toolbus_bridge.calls.steps.roles import roles
from toolbus_bridge.calls.steps.sealing import sealing
from toolbus_bridge.calls.steps.sign_in import sign_in
from toolbus_bridge.calls.steps.state_change import state_change
from toolbus_bridge.calls.steps.trace import trace
from toolbus_bridge.calls.steps.unparsed import unparsed
from toolbus_bridge.calls.steps.version import version
from toolbus_bridge.calls.submission import Submission
from toolbus_bridge.calls.tracking.finisher import Finisher
from toolbus_bridge.calls.tracking.follower import FollowerParts
from toolbus_bridge.calls.tracking.followers import Followers
from toolbus_bridge.calls.tracking.orphans import Orphans
from toolbus_bridge.calls.traits import traits_of
from toolbus_bridge.calls.turns.lines import Lines
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.catalog.own_lists import OwnLists
from toolbus_bridge.credentials.exchange_tokens import SubjectTokens
from toolbus_bridge.credentials.sign_in_waits import SignInWaits
from toolbus_bridge.hooks.in_force import HooksInForce
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.events import Ended, Events, RetiringToolCalled, UnknownToolCalled
from toolbus_bridge.model.replies import Answer, Reply
from toolbus_bridge.model.request import Request

STEPS: tuple[Callable[..., Awaitable[Reply]], ...] = (
    trace,  # Everything below is one span.
    delivery,  # An outcome is owed until it has reached its caller.
    own_listing,  # A tool that is listed for each caller gets this caller's own schema.
    conversion,  # Text that stands for a list, a number or a flag becomes one.
    envelope,  # The call gets its id and its deadline.
    parentage,  # An inner call names its outer call, and masks what that masks.
    batch,  # A batch sends again what did not run, and is told enough to pace itself.
    sealing,  # Sensitive arguments are encrypted, and each step opens them for itself.
    sign_in,  # A caller who has to sign in to a server gets a link, and the call may wait for that.
    refusals,  # Any step below may refuse the call, by raising RefusedError.
    client_timeout,  # The call says when its caller is likely to give up.
    approver_wait,  # A call that needs an approver waits, or becomes a task, if it can.
    reach,  # The tool that makes an inner call may call this one.
    roles,  # The caller may use the tool.
    max_result,  # A result that is too long is cut, and its whole is kept for the caller.
    hooks,  # The operator's own rules refuse or change the call, and its result.
    resume,  # An answer to a tool's question goes to the call that asked.
    earlier_call,  # A repeat is spared the checks below.
    credentials,  # The caller has the secrets and sign-ins that the tool needs.
    version,  # The version is in range, and still runs.
    arguments,  # The arguments fit the limits and the tool's schema.
    cache,  # A read gets the result of an equal one, and is spared the rest.
    caller_rate,  # The call waits for its caller's own turn.
    budget,  # The caller's budget is not spent, even counting its calls under way.
    exchange,  # The caller's token is kept, if the tool is to get another for it.
    approval,  # A person allows the call, if its risk asks for that.
    fallbacks,  # The call gets its chain: the tools that may stand in.
    sealing,  # So are those that only a fallback marks.
    exchange_for_fallbacks,  # The token is kept for those too.
    deadlock,  # An inner call does not wait for places that may be waiting for it.
    disk_space,  # The broker has space for what the call may leave there.
    own_instance,  # The call goes to the worker that has the caller's state.
    state_change,  # What the cache has from that state is outdated by a write.
    at_most_once,  # The ledger will decide who runs a write.
    audit_first,  # An approval is on record before the tool can run.
    idempotency_key,  # A request whose key has been used joins the first call.
    repeats,  # A request joins an equal write whose caller has gone.
    unparsed,  # Large arguments are kept only as JSON from here on.
)

PICKUP_STEPS: tuple[Callable[..., Awaitable[Answer]], ...] = (max_result_of_task, hooks_at_pickup)
"""A task's result is fetched by a later request, so the steps that change a result come again."""


class UnknownToolError(MCPError):
    """Ours, as against an error of the same code that a mounted server gave."""


class CallPath:
    """Builds the parts that steps name, so it alone in this folder is given the whole bus."""

    def __init__(
        self,
        bus: Bus,
        catalog: LocalCatalog,
        own_lists: OwnLists,
        gate: Gate,
        sign_in_waits: SignInWaits,
        events: Events,
        audit: Callable[[Request, Call], Awaitable[None]],
        acting: Acting,
        task_after: float,
    ) -> None:
        self._catalog = catalog
        self._events = events
        self.sign_in_waits = sign_in_waits
        process, payloads, signals = bus.process, bus.payloads, bus.signals
        affinity = Affinity(bus.clients, signals, catalog)
        self.links = ResourceLinks(bus.clients, catalog)
        self.questions = Questions(process, bus.keys, payloads, signals)
        self.rooms = rooms = Rooms(
            Room(256 * MIB, most_waiting=256 * MIB), Room(128 * MIB), Room(192 * MIB)
        )
        self.delivered = delivered = DeliveredResults(bus.ledger, bus.keys, payloads)
        self.finisher = Finisher(payloads, delivered, bus.dead_letters, affinity, self.links, rooms)
        stores = (bus.connection, bus.queue, bus.ledger, payloads, signals, bus.controls)
        self.lines = lines = Lines(process, catalog, signals, bus.settings.max_queued)
        follower_parts = FollowerParts(*stores, catalog, affinity, lines, self.finisher.background)
        self.followers = followers = Followers(process, follower_parts, self.finisher, events)
        self.orphans = Orphans(process, bus.parking, catalog, followers)
        self.waiters = Waiters(process, bus.repeats, delivered, signals, followers.supersede)
        self.pacing: dict[str, Pacing] = {}
        dispatcher = Dispatcher(
            followers,
            self.finisher,
            self.questions,
            bus.keys,
            events,
            task_after,
            payloads,
            bus.disk,
        )
        background = self.finisher.background
        self.held = HeldTasks(
            gate, bus.keys, bus.ledger, payloads, events, background, acting, self.call_tool
        )
        self._stopping = asyncio.Event()
        self.subject_tokens = SubjectTokens(bus.credentials, bus.disk)
        self.hooks = HooksInForce()
        keys = IdempotencyKeys(bus.keys, bus.ledger, followers)
        naming = Naming(bus.cache, catalog, sign_in_waits.holdings, affinity)
        outer_calls, inner_waits = OuterCalls(followers, bus.queue, bus.ledger, gate), ToolWaits()
        records, counts = StepRecords(bus.keys, bus.ledger, bus.disk), StepCounts()
        events.on(Ended, lambda ended: counts.release(ended.call.id))
        sender = Sender(gate, payloads, rooms.parsed, self.call_tool, records, counts)
        self.inner = InnerCallServer(process, signals, catalog, outer_calls, sender, inner_waits)
        parts = {
            "admission": Admission(bus.disk, payloads, events),
            "affinity": affinity,
            "audit": audit,
            "budgets": Budgets(bus.accounts, events, lambda: gate.rules),
            "catalog": catalog,
            "cutter": Cutter(catalog, bus.kept_results, rooms.results),
            "changes": StateChanges(bus.cache, catalog, events, background),
            "delivered": delivered,
            "events": events,
            "dispatcher": dispatcher,
            "gate": gate,
            "held": self.held,
            "hits": Hits(bus.cache, bus.ledger, keys, dispatcher, events),
            "holdings": sign_in_waits.holdings,
            "hooks_in_force": self.hooks,
            "inner_waits": inner_waits,
            "keys": keys,
            "ledger": bus.ledger,
            "limiter": bus.limiter,
            "lines": lines,
            "own_lists": own_lists,
            "pacing": self.pacing,
            "payloads": payloads,
            "process": process,
            "questions": self.questions,
            "recognition": Recognition(bus.repeats, payloads, bus.alarms, followers, self.waiters),
            "rooms": rooms,
            "runs": Runs(bus.cache, naming, payloads, events, background),
            "stopping": self._stopping,
            "subject_tokens": self.subject_tokens,
            "timeouts": Recent(10_000),
            "waiters": self.waiters,
            "waits": sign_in_waits,
        }
        self._run = chain_by_traits(STEPS, dispatcher.begin, parts, traits_of)
        self.pick_up = chain(PICKUP_STEPS, self._fetch, parts)

    def _fetch(self, pickup: Pickup) -> Awaitable[Answer]:
        return self.finisher.answer(pickup.call, pickup.outcome, keep=True)

    def end_waits(self) -> None:
        """The bridge is stopping, so requests that wait for an approver are told why, and end."""
        self._stopping.set()

    def call(
        self, request: Request, tool: CatalogEntry, key: str | None = None
    ) -> Awaitable[Reply]:
        """Send a request over the bus, to a tool or a library. Can raise MCPError."""
        return self._run(Submission(request, tool, key))

    def call_tool(self, request: Request, key: str | None = None) -> Awaitable[Reply]:
        """The same for the tool that a `tools/call` names, under `key` or the request's own."""
        index, name, key = self._catalog.index, request.given["name"], key or request.key
        tool = index.tool(name, request.ranges) or index.tool(name) or self._absent(request)
        # A repeat can ask for its outcome after the tool has gone.
        if tool := tool or (self._catalog.find_unlisted(name) if key else None):
            return self.call(request, tool, key)
        raise self._unknown(name, request.client.who)

    def _absent(self, request: Request) -> CatalogEntry | None:
        tool = self._catalog.find_absent(request.given["name"], request.ranges)
        return tool if tool and request.client.who.may_use(tool.link) else None

    def _unknown(self, name: str, who: Caller) -> UnknownToolError:
        if (gone := self._catalog.find_unlisted(name)) and gone.link.policy.is_retiring:
            self._events.tell(RetiringToolCalled(who.name, gone.link))
        self._events.tell(UnknownToolCalled(who.name, name[:128]))
        hint = ""
        if gone and gone.link.policy.replacement and who.may_use(gone.link):
            hint = f"Use {gone.link.policy.replacement} instead."
        elif len(name) <= 128:
            hint = values.suggestion(name, self._catalog.index.tools_for(who))
        return UnknownToolError(INVALID_PARAMS, f"Unknown tool: {name[:128]}. {hint}".rstrip())
