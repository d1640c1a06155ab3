"""One link of one call, while a worker holds it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from enum import Enum
from typing import Any

from toolbus.broker.notices import Held, Notice
from toolbus.broker.signals import Reply
from toolbus.bus import Bus
from toolbus.concurrency.timers import Timeout
from toolbus.model.catalog import Definition
from toolbus.model.destructive import destructive
from toolbus.model.envelopes import Attempt, Call, Ending, Failure
from toolbus.model.errors import Kind
from toolbus.model.instances import InstanceMark
from toolbus.stores.lease import Lease
from toolbus.stores.queues.pulling import Delivery
from toolbus_workers.model.tool import Run, Tool, ToolAnswer
from toolbus_workers.runtime.caller import OpenQuestion


class Pass(Enum):
    """Verdicts that say nothing about the call."""

    MISSED_TURN = "the turn went by before the tool could start"
    OVERRULED = "an operator paused the tool or changed its limits while the call waited"
    NOT_NEEDED = "this copy of the call can do nothing, and its bridge knows what to do"


Verdict = ToolAnswer | Failure | Ending | Pass
"""An Ending is one that the ledger already holds."""
Next = Callable[["Job"], Awaitable[Verdict]]


class Job:
    run: Run

    def __init__(
        self,
        bus: Bus,
        tool: Tool,
        definition: Definition,
        definition_now: Callable[[], Definition | None],
        call: Call,
        delivery: Delivery,
        quarantine: asyncio.Lock,
    ) -> None:
        self.bus = bus
        self.tool = tool
        self.definition = definition
        """This worker's own, which need not be the one in the catalog."""
        self.definition_now = definition_now
        """A mounted server can change its tool, or drop it, while the job waits."""
        self.call = call
        self.link = call.link
        self.policy = bus.controls.policy(self.link)
        self.deliveries = [delivery]
        self.is_repeat = delivery.is_repeat or call.is_copy
        self.quarantine = quarantine
        # While workers disagree with the catalog, the careful one is right.
        self.idempotent = self.policy.idempotent and definition.policy.idempotent
        # Stopping a link that must not repeat would gain the later links nothing.
        self.stop_at = call.end_by if self.idempotent else call.deadline
        claims = call.generation or self.is_repeat or not self.idempotent
        self.lease = Lease(bus.ledger, call, bus.process, self.idempotent) if claims else None
        self.meta: dict[str, Any] = {}
        self.attempts: list[Attempt] = []
        self.running: Attempt | None = None
        self.instance: InstanceMark | None = None
        self.last_failure: Failure | None = None
        self.answered_for_another_schema = False
        self.turn_expires = float("inf")
        self.is_waiting_for_turn = False
        self.retries_at = 0.0
        self.turn_wait = 0.0
        """The seconds that the next attempt has waited."""
        self.scope: Timeout | None = None
        self.cancelled = False
        self.repeat_due: float | None = None
        """Set while the caller is gone: by when a repeat must come."""
        self.was_left = False
        self.bridges = {call.bridge}
        self.questions: dict[str, OpenQuestion] = {}
        self._renewal: asyncio.Task[None] | None = None

    @property
    def history(self) -> list[Attempt]:
        """This link's attempts, with those of workers that were lost."""
        return [*self.lease.lost, *self.attempts] if self.lease else self.attempts

    @property
    def breaks_pin(self) -> bool:
        """Whether the tool is pinned, and is not now what its caller was shown."""
        is_pinned = self.policy.pinned or self.definition.policy.pinned
        now = self.definition_now()
        return is_pinned and not (now and now.checksum == self.link.checksum)

    @property
    def has_turned_destructive(self) -> bool:
        """Whether the tool says now that it destroys, and did not when the call was checked."""
        now = self.definition_now() or self.definition
        is_another = now.checksum != self.link.checksum
        return is_another and self.policy.destructive is None and bool(destructive(now))

    @property
    def has_turned_into_a_write(self) -> bool:
        now = self.definition_now() or self.definition
        return self.definition.is_read_only and not now.is_read_only

    def failure(self, kind: Kind, reason: str, retry_after: float | None = None) -> Failure:
        """A failure that is known to have changed nothing."""
        return Failure(self.link.tool, kind, reason, retry_after=retry_after)

    def interrupted(self, kind: Kind, reason: str) -> Failure:
        """A failure in mid-attempt: `kind` if a repeat is safe, else an unknown outcome."""
        if self.running and kind is Kind.TIMEOUT:
            self.running.timed_out = True
        if self.idempotent:
            return self.failure(kind, reason)
        return Failure(self.link.tool, Kind.OUTCOME_UNKNOWN, reason, safe=False)

    def cancel(self) -> None:
        self.cancelled = True
        if self.scope:
            self.scope.restart(0)

    def caller_left(self, repeat_due: float) -> None:
        """A running attempt goes on if its tool is one that finishes. All else stops."""
        self.repeat_due, self.was_left, policy = repeat_due, True, self.policy
        finishes = policy.finishes_on_cancel if policy.on_cancel else not self.idempotent
        if not (self.running and finishes):
            self.cancel()

    def caller_back(self) -> None:
        if not self.cancelled:
            self.repeat_due = None

    def tell(self, notice: Notice) -> None:
        """Send a notice to the caller's bridge, in order."""
        self.bus.notices.send(self.call, notice, self.bridges)

    def follow(self, bridge: str) -> None:
        if bridge not in self.bridges:
            self.bridges.add(bridge)
            self._say_where_it_stands()

    def reply(self, reply: Reply) -> None:
        if reply.caller == self.call.caller and (question := self.questions.get(reply.question)):
            question.replies.put_nowait(reply)
            if reply.bridge:
                self.call.bridge = reply.bridge
                self.bridges.add(reply.bridge)

    def _say_where_it_stands(self) -> None:
        # While we only wait on another's claim, the bridges should watch that claim too.
        if not (self.lease and self.lease.is_awaiting_owner):
            self.tell(Held(self.call.hop.link))
        for question in self.questions.values():
            self.tell(question.notice)

    async def keep_alive(self) -> None:
        """Tell the broker, the bridge and the ledger that this worker still has the call."""
        for delivery in self.deliveries:
            await delivery.keep()
        self._say_where_it_stands()
        if self.repeat_due is not None and self.repeat_due < time.time():
            for question in self.questions.values():
                question.replies.put_nowait(None)
        if self.lease and self.lease.since and (not self._renewal or self._renewal.done()):
            self._renewal = self.bus.background.spawn(self._renew(self.lease))

    async def _renew(self, lease: Lease) -> None:
        if await lease.renew():
            self.cancel()

    @property
    def is_nearly_overdue(self) -> bool:
        """Whether its bridge might withdraw the call before the next keep-alive."""
        return self.call.start_by(self.call.hop.entered) - time.time() < 2.5
