"""All the calls that this bridge follows, and what is left to do when one has ended."""

import asyncio
import contextlib
import contextvars
import logging
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from toolbus.broker.notices import Notice
from toolbus.broker.signals import CallerBack
from toolbus.bus import Bus
from toolbus.concurrency.background import Background
from toolbus.model.envelopes import Call, Failure, Hop, Outcome, Payload
from toolbus.model.errors import BrokerError, Kind
from toolbus.model.subjects import tool_scope
from toolbus.stores.payloads import PayloadGoneError
from toolbus_bridge.calls.affinity import Affinity
from toolbus_bridge.calls.resource_links import ResourceLinks
from toolbus_bridge.calls.tracking.follower import Follower
from toolbus_bridge.catalog.directory import Directory
from toolbus_bridge.observers.stats.counter import Counter

if TYPE_CHECKING:
    from toolbus_bridge.observers.audit.auditor import Auditor

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Answer:
    """An outcome, with the tool's JSON if there is any."""

    outcome: Outcome
    json: bytes | None
    state_lost: bool = False
    """The caller's instance of the mounted server had been replaced."""


class Following:
    def __init__(
        self, bus: Bus, directory: Directory, auditor: "Auditor", counter: Counter
    ) -> None:
        self.counter = counter
        self.links = ResourceLinks(bus, directory)
        self.affinity = Affinity(bus, directory)
        self._bus = bus
        self._auditor = auditor
        self._directory = directory
        self._followers: dict[str, list[Follower]] = {}
        self._tidying: dict[str, asyncio.Task[None]] = {}
        self._unrecorded: list[tuple[Follower, Outcome, bool]] = []
        self._background = Background()

    async def listen(self) -> None:
        await self._bus.notices.listen(self._bus.process, self._on_notice)

    def _on_notice(self, call_id: str, notice: Notice) -> None:
        for follower in self._followers.get(call_id, ()):
            follower.hear(notice)
        if isinstance(notice, Outcome):
            self.counter.overhear(call_id, notice)

    def of(self, call_id: str) -> list[Follower]:
        return self._followers.get(call_id, [])

    def all(self) -> list[Follower]:
        return [each for followers in self._followers.values() for each in followers]

    def follower(self, call: Call, params: bytes | None, adopted: bool = False) -> Follower:
        """A new follower, which the caller must run until it has an outcome."""
        call = replace(call, bridge=self._bus.process) if adopted else call
        follower = Follower(
            self._bus, self._directory, self.affinity, call, params, adopted, self._ended
        )
        self._followers.setdefault(call.id, []).append(follower)
        return follower

    def continue_alone(self, follower: Follower) -> None:
        """Go on following a call for which no request waits."""
        follower.listener = None
        if follower in self.of(follower.call.id):
            self._background.spawn(self._run_alone(follower))

    async def _run_alone(self, follower: Follower) -> None:
        if await follower.run() is None:
            self._drop(follower)

    def supersede(self, call_id: str) -> None:
        """A repeat waits for this call now, so the requests that followed it have no more say."""
        for follower in self.of(call_id):
            if follower.supersede():
                # The repeat's bridge says so too, but its word can be overtaken by our last one.
                self._background.spawn(self.welcome_back(follower.call))

    async def welcome_back(self, call: Call) -> None:
        """Tell the call's worker that somebody waits again."""
        for link in call.links:
            await self._bus.signals.send(tool_scope(link.tool), CallerBack(call.key_at(link)))

    async def settle(self, call: Call, params: bytes | None, cancel: bool = False) -> Outcome:
        """The outcome of a call from another request, which is overdue or is to be cancelled."""
        follower = self.follower(call, params, adopted=True)
        if cancel:
            follower.cancel()
        try:
            outcome = await follower.run()
            assert isinstance(outcome, Outcome)
            return outcome
        finally:
            self.continue_alone(follower)

    async def recorded(self, call: Call) -> Outcome | None:
        """The outcome that the ledger has, following hand-overs."""
        while isinstance(record := (await self._bus.ledger.read_latest(call)).record, Hop):
            call = call.at(record)
        return record if isinstance(record, Outcome) else None

    async def answer(
        self, call: Call, outcome: Outcome, keep: bool, is_for_caller: bool = True
    ) -> Answer:
        """Without `keep`, nobody will ask again."""
        answer = await self._fetch(call, outcome, keep)
        if outcome.instance:
            answer.state_lost = await self.affinity.conclude(call, outcome, is_for_caller)
        return answer

    async def _fetch(self, call: Call, outcome: Outcome, keep: bool) -> Answer:
        if call.bridge != self._bus.process:
            # A task that ended while nobody here followed it. Its own bridge may be gone.
            self._auditor.conclude(call, None, outcome, adopted=True)
            self.counter.conclude(call, outcome, adopted=True)
        if not outcome.answer:
            # Whoever hears of a failure and then looks for its dead letter should find it.
            if tidying := self._tidying.get(call.id):
                await asyncio.wait(
                    [tidying], timeout=min(0.2, max(0.02, call.deadline - time.time()))
                )
            return Answer(outcome, None)
        try:
            by = max(call.deadline, time.time() + 5) if outcome.answer.key else 0
            json = await self._bus.payloads.unpack(outcome.answer, by)
        except (PayloadGoneError, BrokerError):
            safe = call.is_safe_to_repeat
            kind = Kind.TRANSIENT if safe else Kind.OUTCOME_UNKNOWN
            lost = Failure(outcome.tool, kind, "ran, but its result could not be fetched", safe)
            return Answer(replace(outcome, answer=None, failures=(*outcome.failures, lost)), None)
        if outcome.answer.key and not keep:
            self._background.spawn(self._remove(outcome.answer))
        if b'"uri"' in json:
            await self.links.note(call, outcome, json)
        return Answer(outcome, json)

    def forget(self, follower: Follower) -> None:
        """Stop following a call that has no outcome yet."""
        self._drop(follower)
        if not follower.adopted:
            self._auditor.let_go(follower.call, follower.params)
            self.counter.let_go(follower.call)

    def _drop(self, follower: Follower) -> None:
        followers = self._followers[follower.call.id]
        followers.remove(follower)
        if not followers:
            del self._followers[follower.call.id]

    def _ended(self, follower: Follower, outcome: Outcome) -> None:
        call = follower.call
        self._drop(follower)
        # If the request that began the call follows it too, the record is its to write.
        is_to_audit = not follower.adopted or all(other.adopted for other in self.of(call.id))
        if not self._unrecorded:
            asyncio.get_running_loop().call_soon(self._record, context=contextvars.Context())
        self._unrecorded.append((follower, outcome, is_to_audit))
        if call.params.key or not outcome.answer:
            task = self._tidying[call.id] = self._background.spawn(self._tidy(follower, outcome))
            task.add_done_callback(lambda _: self._tidying.pop(call.id, None))

    def _record(self) -> None:
        """Count and audit the calls that have just ended: after their answers, and in one go."""
        ended, self._unrecorded = self._unrecorded, []
        for follower, outcome, is_to_audit in ended:
            call, adopted = follower.call, follower.adopted
            try:
                if is_to_audit:
                    self._auditor.conclude(call, follower.params, outcome, adopted)
                self.counter.conclude(call, outcome, adopted)
            except Exception:
                # An outcome is a worker's word, and must not cost the other calls their records.
                log.exception("Could not count or audit call %s", call.id)

    async def _tidy(self, follower: Follower, outcome: Outcome) -> None:
        if follower.is_responsible and follower.was_accepted and not outcome.answer:
            log.warning("%s %s.", outcome.failure.tool, outcome.failure.reason)
            with contextlib.suppress(BrokerError):
                await follower.packed()
            await self._bus.dead_letters.consider(follower.call, outcome, patience=60)
        await self._remove(follower.call.params)

    async def _remove(self, payload: Payload) -> None:
        with contextlib.suppress(BrokerError):  # The sweep finds what this leaves.
            await self._bus.payloads.remove(payload)

    async def close(self) -> None:
        """Let cancellations and dead letters go out. Any other bridge can follow the rest."""
        await self._background.finish(1)
        await self._background.cancel()
        self._record()
        for follower in self.all():
            if not follower.adopted:
                self._auditor.let_go(follower.call, follower.params)
