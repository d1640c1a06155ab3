"""The way of a call through a worker.

`worker.py` pulls a call and gives it to `serve` as a job. The job goes down STEPS to `attempt`,
which runs the tool. Each step wraps the ones below it and returns a verdict. `serve` alone acts on
that: it records the ending, tells the bridge or hands over to the next link, and acks.

A step is `async def step(below, job)`. Before `below`, it may name parts that `JobServer` has.
A job meets only the steps that its `Traits` ask for.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

from toolbus.broker.connection import persist
from toolbus.broker.notices import HandedOver, Held
from toolbus.broker.transport.pacing import BULK
from toolbus.bus import Bus
from toolbus.concurrency.steps import chain, chain_by_traits
from toolbus.model.errors import BrokerError, FullError, Kind
from toolbus.model.outcomes import Ending, Failure, Hop, Outcome
from toolbus.stores.lease import LedgerLostError
from toolbus.telemetry import tracing
from toolbus.telemetry.logs import current_call
from toolbus_workers.model.evidence import traced
from toolbus_workers.model.tool import ToolAnswer
from toolbus_workers.runtime.containment.isolation import Isolation
from toolbus_workers.runtime.evidence_room import EvidenceRoom
from toolbus_workers.runtime.inner_calls import Wiring
from toolbus_workers.runtime.job import Job, Next, Pass, Verdict
from toolbus_workers.runtime.late_outcomes import LateOutcomes
from toolbus_workers.runtime.memory import new_rooms
from toolbus_workers.runtime.peers import Peers
from toolbus_workers.runtime.relaying import Relays
from toolbus_workers.runtime.rollout import Rollout
from toolbus_workers.runtime.shedding import Shedder
from toolbus_workers.runtime.steps.absence import absence
from toolbus_workers.runtime.steps.adaptation import adaptation
from toolbus_workers.runtime.steps.arguments import arguments
from toolbus_workers.runtime.steps.attempt import attempt
from toolbus_workers.runtime.steps.breaker import breaker
from toolbus_workers.runtime.steps.caller_concurrency import caller_concurrency
from toolbus_workers.runtime.steps.checksum import checksum
from toolbus_workers.runtime.steps.claim import claim, early_claim
from toolbus_workers.runtime.steps.deadline import deadline
from toolbus_workers.runtime.steps.in_time import in_time
from toolbus_workers.runtime.steps.overrun import overrun
from toolbus_workers.runtime.steps.parameters import parameters
from toolbus_workers.runtime.steps.pass_on import pass_on
from toolbus_workers.runtime.steps.pause import pause
from toolbus_workers.runtime.steps.quarantine import quarantine
from toolbus_workers.runtime.steps.recall import recall
from toolbus_workers.runtime.steps.result_room import ResultSizes, result_room
from toolbus_workers.runtime.steps.retry import retry
from toolbus_workers.runtime.steps.risk import risk
from toolbus_workers.runtime.steps.turn import turn
from toolbus_workers.runtime.steps.useful_turn import useful_turn
from toolbus_workers.runtime.steps.wake import wake
from toolbus_workers.runtime.traits import traits_of

log = logging.getLogger(__name__)

STEPS: tuple[Callable[..., Awaitable[Verdict]], ...] = (
    pass_on,  # A call that needs another worker's definition of the tool goes to that worker.
    recall,  # A call that comes again may be over, have a living owner, or be killing workers.
    risk,  # The call was checked for the risk that the tool has here, and has its sandbox.
    checksum,  # A pinned tool is the one that the caller was shown.
    parameters,  # The tool has each listed parameter that the call uses.
    adaptation,  # What was hidden, fixed or a default when the call was checked is so here.
    breaker,  # A tool that keeps failing is left alone for a while.
    absence,  # No fallback starts for a caller who has gone.
    deadline,  # Everything below stops at the deadline, or when the call is cancelled.
    wake,  # A lazy server is started, and may turn out to be another version.
    caller_concurrency,  # Only so many of one caller's calls go on at once.
    retry,  # Everything below repeats, with backoff, where that is safe and somebody waits.
    overrun,  # A write that runs on after its timeout is waited for, and may still answer.
    arguments,  # The arguments wait for room in memory, and are converted to this link's types.
    result_room,  # A tool whose results have been large waits for room for the next.
    pause,  # No attempt starts while an operator has the tool paused.
    useful_turn,  # No turn is booked that would come too late to finish.
    turn,  # Every attempt waits for the rate limit.
    quarantine,  # A call that may be crashing workers runs in a process of its own.
    checksum,  # A pinned tool is checked again, after all that waiting.
    in_time,  # No attempt starts that has waited too long to finish in its time.
    early_claim,  # A call under a rate is claimed just before its turn.
    claim,  # The ledger lets only one worker go on.
)


class JobServer:
    def __init__(
        self, bus: Bus, peers: Peers, relays: Relays, rollout: Rollout, isolation: Isolation
    ) -> None:
        rooms = new_rooms()
        self._sizes = ResultSizes(rooms.results)
        parts = {
            "alarms": bus.alarms,
            "background": bus.background,
            "breakers": bus.breakers,
            "connection": bus.connection,
            "controls": bus.controls,
            "isolation": isolation,
            "limiter": bus.limiter,
            "payloads": bus.payloads,
            "peers": peers,
            "relays": relays,
            "rollout": rollout,
            "rooms": rooms,
            "running_calls": bus.running_calls,
            "shedders": defaultdict(Shedder),
            "sizes": self._sizes,
            "suspects": bus.suspects,
        }
        self._evidence = room = EvidenceRoom(bus.connection)
        wiring = Wiring(bus.connection, bus.step_line, bus.payloads, bus.background)
        last: Next = partial(attempt, bus.process, bus.alarms, bus.limiter, wiring, room)
        self._run_steps = chain_by_traits(STEPS, last, parts, traits_of)
        self.run_once = chain([arguments], last, parts)
        """For an isolated attempt, whose worker has taken the other steps."""
        self._keys, self._payloads, self._queue = bus.keys, bus.payloads, bus.queue
        self._dead_letters = bus.dead_letters
        self._late = LateOutcomes(bus.background)
        self._is_confined = bool(bus.group)

    async def serve(self, job: Job, verdict: Verdict | None = None) -> None:
        """With a `verdict`, the steps are skipped."""
        call = job.call
        current_call.set(call)
        # The bridge sends further large calls only as fast as it hears that they have arrived.
        if job.is_nearly_overdue or len(call.params.json) > BULK:
            job.caller.tell(Held(call.hop.link))
        with tracing.processing(job.deliveries[0].subject, call) as span:
            try:
                ending = await self._record(job, verdict or await self._verdict(job))
            except LedgerLostError:
                log.warning("Did not start %s: the broker lost the record of it.", job.link.tool)
                ending = None
            if isinstance(ending, Hop):
                tracing.mark_failed(span, ending.failures[-1].kind)
                job.caller.tell(HandedOver(ending, await self._hand_over(job, ending)))
            elif isinstance(ending, Outcome):
                if not ending.answer:
                    tracing.mark_failed(span, ending.failures[-1].kind)
                    if call.generation:
                        await self._dead_letters.consider(call, ending, patience=60)
                job.caller.tell(ending)
        if job.attempts and (
            job.policy.concurrency or (job.attempts[-1].timed_out and job.definitions.is_write)
        ):
            # The ack frees the call's place, which a thread or a mounted server may still be using.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(call.deadline - time.time()):
                    await job.tool.stopped(call.id)
        for delivery in job.deliveries:
            delivery.ack()

    async def _verdict(self, job: Job) -> Verdict:
        try:
            return await self._run_steps(job)
        except LedgerLostError:
            raise
        except Exception as error:
            # Without an ack the call would come back, and break the same way until its deadline.
            log.exception("A call broke in the worker.")
            safe = job.policy.may_run_again or not job.attempts
            reason = "met an error in its worker"
            return Failure(job.link.tool, Kind.FAILED, reason, safe, evidence=traced(error))

    async def _record(self, job: Job, verdict: Verdict) -> Ending | None:
        """The link's ending: the first that the ledger has, or else ours."""
        if isinstance(verdict, Pass):
            return None
        if isinstance(verdict, Hop | Outcome):
            return verdict
        call, tool = job.call, job.link.tool
        if isinstance(verdict, Failure):
            verdict = self._evidence.fitted(job, verdict)
        if isinstance(verdict, ToolAnswer):
            if had_effects := job.errs_after_effects(verdict):
                verdict = job.with_a_warning(verdict)
            self._sizes.note(job, verdict)
            keep_until = self._keys.result_kept_until(call) + 60
            toward = (call.bridge, call.id)
            try:
                packed = await self._payloads.pack(verdict.json, tool, keep_until, math.inf, toward)
            except FullError:
                reason = "ran, but the broker's disk has no room for its result"
                verdict = Failure(tool, Kind.FAILED, reason, safe=job.policy.may_run_again)

        def ours() -> Ending:
            if isinstance(verdict, Failure):
                ending = call.failed(job.with_its_steps(verdict), job.history, time.time())
                if isinstance(ending, Outcome):
                    ending.instance = job.attempts.instance
                return ending
            outcome = call.answered(packed, job.history, verdict.is_rpc_error)
            outcome.is_error, outcome.instance = verdict.is_error, job.attempts.instance
            outcome.cache_mark = job.cache_mark(verdict)
            outcome.had_effects, outcome.passed_on = had_effects, verdict.passed_on
            return outcome

        if not job.lease:
            return ours()
        try:
            return await job.lease.end(ours)
        except FullError:
            # With the claim, we alone know the outcome. Without it, the bridge decides.
            log.error("The broker's disk is full, so the outcome of %s is not kept now.", tool)
            ending = ours() if job.lease.since or not call.generation else None
            # An idempotent link may be run again meanwhile, or give way to a fallback.
            if job.lease.since and isinstance(ending, Outcome) and not job.policy.idempotent:
                self._late.keep(call, job.lease, ending)
            return ending

    async def _hand_over(self, job: Job, hop: Hop) -> int | None:
        """Queue the call for its next link. Failing that, its bridge tries, or withdraws it."""
        onward = job.call.at(hop)
        log.info("Handing over from %s to %s.", job.link.tool, onward.link.tool)
        # A confined worker may queue no calls, and reads only the payloads of its own tools.
        is_beyond_rights = self._is_confined or (onward.link.group and onward.params.key)
        if is_beyond_rights or onward.bridge_hands_over:
            return None
        try:
            return (await persist(partial(self._queue.publish, onward), onward.deadline)).sequence
        except BrokerError as error:
            log.warning("Could not hand over to %s: %s.", onward.link.tool, error)
            return None
