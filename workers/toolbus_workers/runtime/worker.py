"""A worker: it pulls calls for the tools that it serves, and holds no state beyond them."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, get_args

from toolbus.broker.inquiries import Slots
from toolbus.broker.signals import AskWorkers, Cancel, Drain, Forgotten, Nudge, Relay, Watch
from toolbus.broker.subscription_room import SubscriptionRoom
from toolbus.bus import Bus
from toolbus.concurrency.background import Background, every
from toolbus.config.policies import Policies
from toolbus.model.catalog import BEAT_EVERY, Heartbeat
from toolbus.model.envelopes import Call
from toolbus.model.names import tool_scope, worker_scope
from toolbus.model.recent import Recent
from toolbus.stores.queues.pulling import Delivery, Puller, reserve_subscriptions, weighted_pullers
from toolbus.telemetry import tracing
from toolbus.telemetry.logs import current_call
from toolbus_workers.model.definition_check import DefinitionCheck
from toolbus_workers.model.keyring import Keyring
from toolbus_workers.model.library import Library
from toolbus_workers.model.source import LONGEST_CLOSE, Source
from toolbus_workers.model.tool import Tool
from toolbus_workers.runtime.containment.isolation import Command, Isolation, Order, serve_worker
from toolbus_workers.runtime.containment.stand_in import stand_in
from toolbus_workers.runtime.containment.watchdog import Watchdog
from toolbus_workers.runtime.draining import Draining
from toolbus_workers.runtime.inquiries import HoldingsReporter
from toolbus_workers.runtime.job import FromCaller, Job, Pass, Verdict
from toolbus_workers.runtime.offers import Offer, Offers
from toolbus_workers.runtime.peers import Peers
from toolbus_workers.runtime.registration import QueueOpener, Registration
from toolbus_workers.runtime.relaying import Relays
from toolbus_workers.runtime.rollout import Rollout
from toolbus_workers.runtime.running_sources import RunningSources
from toolbus_workers.runtime.serving import JobServer
from toolbus_workers.runtime.waiting_room import Arrival, WaitingRoom

log = logging.getLogger(__name__)

KEEP_ALIVE_EVERY = 1.0
_REMEMBERED_CANCELS = 10_000
_LONGEST_WITHDRAWAL = 2.0
_LOOK_WHILE_DRAINING = 0.1


class Worker:
    def __init__(
        self,
        bus: Bus,
        sources: Sequence[Source],
        policies: Policies,
        slots: int,
        sandbox: str = "",
        weight: float = 1.0,
        command: Command | None = None,
        local: Sequence[Source] = (),
    ) -> None:
        """With a `command`, suspect calls to the `local` sources run in a child process."""
        self._bus = bus
        self._sources = sources
        keyring = Keyring(bus.credentials, bus.asks)
        self._offers = Offers(bus.signals, bus.background, policies, sandbox, keyring, bus.blind)
        self._new_pullers = partial(
            weighted_pullers, bus.connection, bus.queue, slots=slots, weight=weight
        )
        open_queue = bus.openings.ask if bus.group else bus.queue.open
        self._peers = Peers(bus.process, bus.group, bus.signals, bus.background)
        self._rollout = Rollout(bus.catalog, bus.signals, self._offers, self._peers)
        reserve = partial(reserve_subscriptions, SubscriptionRoom(bus.connection), weight)
        self._registration = Registration(
            me=Heartbeat(bus.process, group=bus.group, weight=weight, slots=slots),
            offers=self._offers,
            on_registered=self._pull_for,
            interval=bus.settings.registration_rate,
            catalog=bus.catalog,
            connection=bus.connection,
            controls=bus.controls,
            limiter=bus.limiter,
            rollout=self._rollout,
            queues=QueueOpener(bus.signals, bus.controls, bus.breakers, open_queue, reserve),
            provision=bus.provision,
            suspects=bus.suspects,
        )
        self._served: dict[str, Offer] = {}
        self._pullers: dict[str, dict[Puller, asyncio.Task[None]]] = {}
        self._jobs: dict[str, Job] = {}
        self._cancelled = Recent[str, None](_REMEMBERED_CANCELS)
        self._withdrawing: dict[asyncio.Task[None], Tool] = {}
        """Pulls that we are taking back, which can still bring calls."""
        self._background = Background()
        self._running = RunningSources(self._offers, self._background, self._tools_in_use)
        self._relays = Relays(bus.process, bus.signals, bus.background)
        isolation = Isolation(command, partial(self._running.comes_from, local), self._background)
        self._server = JobServer(bus, self._peers, self._relays, self._rollout, isolation)
        self._waiting_room = WaitingRoom(self._start)
        self._holdings = HoldingsReporter(bus.process, bus.limiter, self._jobs.values, self._slots)
        self._is_drained = asyncio.Event()
        bus.controls.listen()
        bus.controls.on_change.append(lambda _: self._hold_paused())
        bus.signals.on(AskWorkers, self._answer)
        bus.signals.on(Forgotten, self._registration.enter_again)
        bus.signals.on(Relay, self._take_relayed)
        bus.signals.on(Drain, self._be_drained)
        bus.signals.on(Cancel, self._cancel)
        bus.signals.on(Nudge, self._nudge)
        bus.signals.on(Watch, self._watch)
        for kind in get_args(FromCaller):
            bus.signals.on(kind, self._pass_to_job)

    async def run(
        self, stop: asyncio.Event, *while_serving: Callable[[], Coroutine[Any, Any, None]]
    ) -> None:
        """Serve until `stop` is set or an operator drains us, then finish the calls in hand."""
        try:
            await self._bus.signals.join(worker_scope(self._bus.process, self._bus.group))
            self._running.run(self._sources)
            self._background.spawn(self._rollout.run())
            self._background.spawn(every(KEEP_ALIVE_EVERY, self._keep_alive))
            tasks = [self._background.spawn(e()) for e in (self._registration.run, *while_serving)]
            causes = [self._background.spawn(each.wait()) for each in (stop, self._is_drained)]
            await asyncio.wait(causes, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()
            offers = {queue: self._served[queue] for queue in self._pullers}
            await self._stop_pulling()
            await self._registration.leave(draining := bool(self._jobs))
            say_draining = partial(self._registration.leave, draining=True)
            beating = self._background.spawn(every(BEAT_EVERY, say_draining))
            await self._drain(offers)
            beating.cancel()
            if draining:
                await self._registration.leave()
        finally:
            await self._background.cancel()
            await self._background.finish(LONGEST_CLOSE)

    def watchdog(self, new_bus: Callable[[], Bus]) -> Watchdog:
        """For a worker that has its process's main thread."""

        def pullers() -> list[Puller]:
            return [one for each in list(self._pullers.values()) for one in each]

        bus, beats = self._bus, self._registration.heartbeats
        speak = partial(stand_in, new_bus, bus.connection, self._jobs, pullers, beats)
        return Watchdog(bus.process, self._jobs, speak)

    async def run_isolated(self, channel: int) -> None:
        """As the child of another worker, make the attempts that it sends, and pull nothing."""
        try:
            self._running.run(self._sources)
            self._background.spawn(every(KEEP_ALIVE_EVERY, self._keep_alive))
            await serve_worker(channel, self._offers, self._attempt)
        finally:
            await self._background.cancel()

    async def _attempt(self, order: Order) -> tuple[Job, Verdict]:
        call, delivery = order.call, Delivery(self._bus.connection, order.subject, order.reply)
        await self._bus.signals.join(tool_scope(call.link.tool))
        offer = self._offers.by_queue[call.link.queue]
        job = self._jobs[call.key] = self._new_job(call.link.queue, offer, call, delivery)
        job.lease, job.claim = None, order.claim
        job.attempts += order.earlier
        current_call.set(call)
        try:
            with tracing.processing(order.subject, call):
                return job, await self._server.run_once(job)
        except TimeoutError:
            return job, Pass.NOT_NEEDED
        finally:
            del self._jobs[call.key]

    def succeed(self, keys: Iterable[str]) -> None:
        """Have bridges stop listing those of these definitions that we turn out not to have."""
        self._offers.inherited.update(keys)

    def change_sources(self, sources: Sequence[Source]) -> None:
        """Those that run already are not touched, and the others first finish their calls."""
        self._running.run(sources)

    def change_policies(self, policies: Policies) -> None:
        """Raises SetupError, and changes nothing, if they do not suit a tool that we offer."""
        self._offers.change_policies(policies)

    def _tools_in_use(self) -> Iterator[Tool]:
        yield from (self._served[queue].tool for queue in self._pullers)
        yield from self._withdrawing.values()
        yield from (job.tool for job in self._jobs.values())

    def _pull_for(self, offers: dict[str, Offer]) -> None:
        """Pull from exactly these queues."""
        self._served |= offers
        self._peers.serve({queue: each.definition.link_on() for queue, each in offers.items()})
        for queue in self._pullers.keys() - offers.keys():
            for pulling in self._pullers.pop(queue).values():
                pulling.cancel()
                self._withdrawing[pulling] = self._served[queue].tool
                pulling.add_done_callback(self._withdrawing.pop)
            self._waiting_room.close(queue)
        for queue in offers.keys() - self._pullers.keys():
            self._pullers[queue] = {
                puller: self._background.spawn(puller.run(partial(self._take, queue, puller)))
                for puller in self._new_pullers(queue)
            }
            self._waiting_room.open(queue, sum(puller.slots for puller in self._pullers[queue]))
        self._hold_paused()

    async def _stop_pulling(self) -> None:
        """Returns once the calls that were already on their way here are in hand."""
        self._pull_for({})
        if self._withdrawing:
            await asyncio.wait(self._withdrawing, timeout=_LONGEST_WITHDRAWAL)

    def _hold_paused(self) -> None:
        for queue, pullers in self._pullers.items():
            is_paused = self._bus.controls.is_paused(self._served[queue].definition.name)
            for puller in pullers:
                puller.hold(is_paused)

    def _be_drained(self, _: Drain) -> None:
        if not self._is_drained.is_set():
            log.info("An operator has drained this worker.")
        self._is_drained.set()

    def _take(self, queue: str, puller: Puller, call: Call, delivery: Delivery) -> None:
        is_tied = call.link.worker and not self._needs_no_slot(call)
        if is_tied and self._relays.pass_on(call, delivery):
            puller.release()
        else:
            self._admit(Arrival(queue, puller, call, delivery))

    def _take_relayed(self, relay: Relay) -> None:
        bus, link = self._bus, relay.call.link
        is_ours = (link.worker, link.group) == (bus.process, bus.group)
        # If we no longer serve it, the call is delivered again, and its bridge redirects it.
        if is_ours and (pullers := self._pullers.get(link.queue)):
            subject = bus.subjects.calls(link.queue, link.lane)
            delivery = Delivery(bus.connection, subject, relay.reply)
            puller = max(pullers, key=lambda each: each.free)
            puller.occupy()
            self._admit(Arrival(link.queue, puller, relay.call, delivery))

    def _admit(self, arrival: Arrival) -> None:
        if self._waiting_room.is_full(arrival.queue) and not self._needs_no_slot(arrival.call):
            self._waiting_room.keep(arrival)
        else:
            self._start(arrival)

    def _needs_no_slot(self, call: Call) -> bool:
        """It runs here already, or has been cancelled and only has to be ended."""
        return (key := call.key) in self._jobs or key in self._cancelled

    def _start(self, arrival: Arrival) -> None:
        queue, puller, call, delivery = arrival
        key = call.key
        if held := self._jobs.get(key):
            held.deliveries.append(delivery)
            held.follow(call.bridge)
            puller.release()
            return
        job = self._new_job(queue, self._served[queue], call, delivery)
        job.cancelled = key in self._cancelled
        self._waiting_room.note_start(queue)
        job.task = self._background.spawn(self._work(job, key, queue, puller))
        self._jobs[key] = job

    async def _work(self, job: Job, key: str, queue: str, puller: Puller) -> None:
        try:
            await self._server.serve(job)
        except GeneratorExit:
            if not (job.attempts.running and job.task.get_loop().is_running()):
                raise
            log.exception("%s raised an exception.", job.link.tool)
            await self._server.serve(job, job.cut_off("raised GeneratorExit"))
        except asyncio.CancelledError:
            if not job.is_handed_back:
                raise
            await job.hand_back()
        finally:
            del self._jobs[key]
            puller.release()
            self._waiting_room.note_end(queue)

    def _new_job(self, queue: str, offer: Offer, call: Call, delivery: Delivery) -> Job:
        bus, (tool, definition, current) = self._bus, offer
        definitions = DefinitionCheck(call.link, definition, queue, current)
        return Job(
            tool, definitions, call, delivery, bus.controls, bus.notices, bus.ledger, bus.process
        )

    def _answer(self, question: AskWorkers) -> None:
        statement = self._holdings.statement_for(question)
        self._bus.background.spawn(self._bus.inquiries.answer(question.asker, statement))

    def _slots(self) -> list[Slots]:
        pullers = self._pullers.items()
        return [Slots(queue, sum(max(0, one.free) for one in each)) for queue, each in pullers]

    def _cancel(self, signal: Cancel) -> None:
        if held := self._jobs.get(signal.key):
            held.cancel()
        # The signal can overtake its call, and a call can be delivered again.
        self._cancelled.put(signal.key, None)
        self._waiting_room.let_through(signal.key)

    def _pass_to_job(self, signal: FromCaller) -> None:
        if held := self._jobs.get(signal.key):
            held.hear(signal)

    def _nudge(self, signal: Nudge) -> None:
        for puller in self._pullers.get(signal.queue, ()):
            puller.nudge()

    def _watch(self, signal: Watch) -> None:
        for tool, *_ in self._offers.by_queue.values():
            if isinstance(tool, Library) and signal.library == tool.provider.id:
                tool.watch(signal.caller, signal.uris)

    async def _keep_alive(self) -> None:
        if self._bus.connection.is_up:
            for job in list(self._jobs.values()):
                job.keep_alive(self._bus.background)
            self._waiting_room.keep_alive()

    async def _drain(self, offers: dict[str, Offer]) -> None:
        draining = Draining(self._jobs.values())
        if self._jobs:
            log.info("Stopping once the calls in hand have finished (%d).", len(self._jobs))
        while self._jobs:
            tasks = [job.task for job in self._jobs.values()]
            await asyncio.wait(tasks, timeout=_LOOK_WHILE_DRAINING)
            if (needed := draining.needed(offers)).keys() != self._pullers.keys():
                self._pull_for(needed)
            draining.let_go()
            if not self._jobs:
                await self._stop_pulling()
