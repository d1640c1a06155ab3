"""A worker's standing pull on one queue.

It asks for no more calls than it has free slots, so load follows capacity. nats-py's `fetch()` is
not used: it stalls after a timeout, and captures a message even when cancelled.

The broker deals calls to the open pulls in turn, whatever their size. So a worker of weight 3 keeps
three pulls open, each with slots of its own, and takes three times the calls whether its turns or
its slots run out first. A fraction is one more pull, which is open for that part of the turns.
"""

import asyncio
import logging
import math
import random
import re
import time
from collections.abc import Callable

from toolbus.broker.connection import Connection, Message
from toolbus.broker.stream import NANOSECONDS
from toolbus.broker.subscription_room import SubscriptionRoom
from toolbus.model.codec import FormatError, NewerFormatError
from toolbus.model.envelopes import Call, Link, call_codec
from toolbus.model.names import lane_of
from toolbus.stores.controls import scopes_of
from toolbus.stores.queues.queue import Queue, consumer_name

log = logging.getLogger(__name__)

_EXPIRES = 4
"""Short, because a worker that is frozen or cut off is dealt calls until its pull expires."""
_IDLE_EXPIRES = 30
"""For a queue that has had no call for this long. If such a pull is lost, a bridge nudges us."""
_RENEWALS_A_SECOND = 30
"""Idle pulls last only as much longer as keeps a process's renewals near this."""
_IN_TRANSIT = 1.0
_TOO_MANY = re.compile(r"MaxRequestBatch of (\d+)")

_SPARE_TURNS = 4
"""Turns come unevenly, so even a puller with one slot must be able to save up a few."""


class Delivery:
    """A call that this worker holds until it acks."""

    def __init__(self, connection: Connection, subject: str, reply: str) -> None:
        self.subject = subject
        self.reply = reply
        self._connection = connection
        tokens = reply.split(".")
        self.number = int(tokens[4 if len(tokens) == 9 else 6])
        """How often the broker has delivered the call."""
        self.is_repeat = self.number != 1
        """Only a hint: after a broker crash, a call that has run can come as a first delivery."""

    @property
    def sequence(self) -> int:
        """Where the call is in its stream."""
        tokens = self.reply.split(".")
        return int(tokens[5 if len(tokens) == 9 else 7])

    def keep(self) -> None:
        self._connection.publish(self.reply, b"+WPI")

    def ack(self) -> None:
        self._connection.publish(self.reply, b"+ACK")

    def hand_back(self) -> None:
        self._connection.publish(self.reply, b"-NAK")


class Puller:
    _running = 0

    def __init__(self, connection: Connection, queues: Queue, queue: str, slots: int) -> None:
        self.slots = self.free = slots
        self.after_call: Callable[[], None] = lambda: None
        self._connection = connection
        self._queues, self._lane = queues, lane_of(connection.group, queue)
        self._consumer = consumer_name(queue)
        self._aim()
        self._inbox = connection.new_inbox()
        self._asked = 0
        self._pulls = 0
        self._largest_pull = slots
        """Lower on a broker that sets max_request_batch."""
        self._is_in_doubt = False
        """The open pull may be dead, or may not."""
        self._was_answered = False
        self._is_held = False
        self._is_abandoned = False
        self._pulled_at = self._called_at = -math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._due = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    @property
    def subject(self) -> str:
        """Where its calls arrive, until it next withdraws a pull."""
        return f"{self._inbox}.*"

    def abandon(self) -> None:
        """The calls that are waiting to be read have gone to others. Any thread may say so."""
        if not self._is_abandoned:
            self._is_abandoned = True
            self._loop.call_soon_threadsafe(self._due.set)

    def occupy(self) -> None:
        """Give a slot to a call that came by another way."""
        self.free -= 1
        if self.free <= 0 and self._asked:
            self._doubt()

    def release(self) -> None:
        self.free += 1
        self._reconsider()

    def hold(self, is_held: bool) -> None:
        """While it is held it asks for nothing, so calls stay in the queue."""
        if is_held != self._is_held:
            self._is_held = is_held
            self._doubt()

    def nudge(self) -> None:
        """A bridge has found no pull on the queue. Ours may only have been on its way."""
        if time.monotonic() > max(self._pulled_at, self._called_at) + _IN_TRANSIT:
            self._doubt()

    async def run(self, on_call: Callable[[Call, Delivery], None]) -> None:
        """Keep one pull open until cancelled. Each call takes a slot until it is `release`d."""
        self._on_call = on_call
        self._connection.on_reconnect.append(self._doubt)
        Puller._running += 1
        try:
            await self._connection.subscribe(self.subject, self._on_message)
            self._due.set()
            # nats-py can swallow a cancellation while it subscribes or drains.
            while (task := asyncio.current_task()) and not task.cancelling():
                await self._due.wait()
                self._due.clear()
                if self._connection.is_up:
                    if self._is_in_doubt or self._is_abandoned:
                        await self._withdraw()
                    if not (self._asked or self._is_held) and (wanted := self._wanted()) > 0:
                        self._pull(min(wanted, self._largest_pull))
        finally:
            Puller._running -= 1
            if self._timer:
                self._timer.cancel()
            self._connection.on_reconnect.remove(self._doubt)
            await self._connection.unsubscribe(self.subject)

    def _aim(self) -> None:
        """After a pull that brought nothing, the queue may be in another stream."""
        stream, api = self._queues.stream_of(self._lane), self._connection.api_prefix
        self._next = f"{api}.CONSUMER.MSG.NEXT.{stream.name}.{self._consumer}"
        self._cipher = stream.cipher

    def _wanted(self) -> int:
        return self.free

    def _reconsider(self) -> None:
        if not self._asked:
            self._due.set()

    def _doubt(self) -> None:
        self._is_in_doubt, self._was_answered = self._asked > 0, False
        self._due.set()

    def _start_over(self) -> None:
        self._asked, self._is_in_doubt = 0, False
        self._aim()
        self._due.set()

    def _set_timer(self, seconds: float, action: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, action)

    def _pull(self, calls: int) -> None:
        self._pulled_at = time.monotonic()
        is_idle = self._was_answered and self._pulled_at > self._called_at + _IDLE_EXPIRES
        longest = min(_IDLE_EXPIRES, Puller._running / _RENEWALS_A_SECOND) if is_idle else 0
        # A renewed pull goes to the back of the line, so renewals must not fall into step.
        expires = max(_EXPIRES, longest) * random.uniform(0.6, 1)
        # A pull can die without a word when its server or its consumer's leader does.
        self._set_timer(expires + 1, self._doubt)
        self._asked = calls
        self._pulls += 1
        pull = b'{"batch":%d,"expires":%d}' % (calls, expires * NANOSECONDS)
        self._connection.publish(self._next, pull, self._reply_subject)

    async def _withdraw(self) -> None:
        """The only way to take a pull back is to stop listening on its inbox."""
        await self._connection.unsubscribe(self.subject)
        self._inbox = self._connection.new_inbox()
        await self._connection.subscribe(self.subject, self._on_message)
        self._asked, self._is_in_doubt, self._is_abandoned = 0, False, False
        self._aim()

    @property
    def _reply_subject(self) -> str:
        return f"{self._inbox}.{self._pulls}"

    def _on_message(self, message: Message) -> None:
        if not message.reply:
            if message.subject == self._reply_subject:
                headers = message.headers or {}
                self._was_answered = headers.get("Status") == "408"
                if limit := _TOO_MANY.search(headers.get("Description", "")):
                    self._largest_pull = int(limit[1])
                self._set_timer(0 if self._was_answered else 0.25, self._start_over)
            return
        if self._is_abandoned:
            return
        self._called_at = time.monotonic()
        self._asked = max(0, self._asked - 1)
        self._reconsider()
        delivery = Delivery(self._connection, message.subject, message.reply)
        try:
            call = call_codec.decode(self._cipher.open(message.data, message.subject))
        except NewerFormatError as error:
            log.warning("Left a call on %s for another worker: %s.", message.subject, error)
        except FormatError as error:
            log.error("Dropped a message on %s that is not a call: %s.", message.subject, error)
            delivery.ack()
        else:
            call.seal()
            self.free -= 1
            self._on_call(call, delivery)
            self.after_call()


class _PartTimePuller(Puller):
    """Earns a part of a turn for each call that the worker's other pullers take."""

    def __init__(
        self, connection: Connection, queues: Queue, queue: str, others: list[Puller], part: float
    ) -> None:
        own_slots = max(1, round(others[0].slots * part))
        super().__init__(connection, queues, queue, own_slots)
        self.after_call = self._spend
        self._part = part
        self._others = others
        self._turns = 0.0
        self._most_turns = own_slots + _SPARE_TURNS
        for other in others:
            other.after_call = self._earn

    def _earn(self) -> None:
        self._turns = min(self._turns + self._part / len(self._others), self._most_turns)
        self._reconsider()

    def _spend(self) -> None:
        self._turns = max(self._turns - 1, 0)

    def _wanted(self) -> int:
        if any(other.free > 0 for other in self._others):
            return min(self.free, int(self._turns))
        # No call may wait while this worker has a free slot.
        return self.free


async def reserve_subscriptions(room: SubscriptionRoom, weight: float, link: Link) -> None:
    """For a queue's pullers and its signals. Raises LimitError."""
    pullers = {f"{link.queue} {number}" for number in range(math.ceil(weight))}
    await room.reserve(pullers | scopes_of(link))


def weighted_pullers(
    connection: Connection, queues: Queue, queue: str, slots: int, weight: float
) -> list[Puller]:
    """`weight` is at least 1: with less than one open pull, calls would wait for a free worker."""
    whole, part = divmod(weight, 1)
    pullers = [Puller(connection, queues, queue, slots) for _ in range(int(whole))]
    if not part:
        return pullers
    return [*pullers, _PartTimePuller(connection, queues, queue, pullers, part)]
