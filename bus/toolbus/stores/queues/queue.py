"""The work queues: a subject and a consumer for each tool version, in the stream of its lane."""

import asyncio
import contextlib
import logging
import re
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from toolbus.broker.cipher import Cipher
from toolbus.broker.connection import NO_STREAM, ApiError, Connection
from toolbus.broker.signals import Nudge, Signals
from toolbus.broker.stream import NANOSECONDS, Stored, Stream
from toolbus.broker.subjects import Subjects
from toolbus.config.config_file import BusSettings
from toolbus.model import codec
from toolbus.model.codec import FormatError
from toolbus.model.envelopes import Call, Link, call_codec
from toolbus.model.errors import BrokerError, DeniedError, FullError, NotStoredError
from toolbus.model.evidence_scope import for_group
from toolbus.model.names import caller_token, tool_scope
from toolbus.stores.queues.lanes import Lanes
from toolbus.telemetry import tracing

log = logging.getLogger(__name__)

ACK_WAIT = 3.0
"""A call whose worker has been silent for this long goes to another."""
_NO_CONSUMER = 10014
_TOO_MANY_PENDING = 10121
_SWEPT_AT_ONCE = 500
_LONG_OVERDUE = 20.0


@dataclass
class Ticket:
    """Where one link of a call was stored."""

    sequence: int
    epoch: int
    is_parked: bool = False
    """It is behind the queue, where no worker takes it."""


class _ConsumerState(NamedTuple):
    """The sequence numbers up to which a consumer has delivered, and has been acked."""

    delivered: int
    acked: int
    is_pulled: bool = False


def consumer_name(queue: str) -> str:
    return queue.replace(".", "~")


def _is_long_overdue(stored: Stored) -> bool:
    try:
        return time.time() > call_codec.decode(stored.data).deadline + _LONG_OVERDUE
    except FormatError:
        return False


class Queue:
    def __init__(
        self,
        connection: Connection,
        subjects: Subjects,
        settings: BusSettings,
        cipher: Cipher,
        signals: Signals,
    ) -> None:
        self._connection = connection
        self._subjects = subjects
        self._consumers: dict[str, asyncio.Future[_ConsumerState | None]] = {}
        self._signals = signals
        self._nudged: set[str] = set()
        self._swept_to: dict[str, int] = {}
        self._lanes = Lanes(connection, subjects, settings, cipher)
        self.stream_of = self._lanes.stream_of
        self.find_stream = self._lanes.find
        self.streams = self._lanes.streams
        self.provision = self._lanes.provision

    async def open(self, link: Link) -> None:
        """Create a queue's consumer, or replace its settings."""
        name, subject = consumer_name(link.queue), self._subjects.calls(link.queue, link.lane)
        config = {
            "durable_name": name,
            "filter_subject": subject,
            "deliver_policy": "all",
            "ack_policy": "explicit",
            "ack_wait": int(ACK_WAIT * NANOSECONDS),
            "max_ack_pending": link.policy.concurrency or -1,
            "max_waiting": 10_000,
        }
        # Creating one again costs the broker far more than describing it.
        with contextlib.suppress(ApiError):
            found = (await self.describe(link.lane, link.queue)).get("config", {})
            if all(found.get(key, 0) == value for key, value in config.items()):
                return
        stream = await self._lanes.provide(link.lane)
        await stream.check_ready(subject)
        method = f"CONSUMER.DURABLE.CREATE.{stream.name}.{name}"
        request = {"stream_name": stream.name, "config": config}
        try:
            await self._connection.api(method, request)
        except ApiError as error:
            if error.code != _TOO_MANY_PENDING or not (limit := re.search(r"\d+", str(error))):
                raise
            config["max_ack_pending"] = int(limit[0])
            await self._connection.api(method, request)
            said = "The concurrency of %s is lowered to %s, the broker's max_ack_pending."
            log.warning(said, link.tool, limit[0])

    async def close(self, link: Link) -> None:
        """Delete a queue's consumer. A call that is stored meanwhile waits for the next one."""
        stream = await self._lanes.find(link.lane)
        method = f"CONSUMER.DELETE.{stream.name}.{consumer_name(link.queue)}"
        await self._connection.api(method, ignore=(_NO_CONSUMER, NO_STREAM))

    async def describe(self, lane: str, queue: str) -> dict[str, Any]:
        """What the broker says of a queue's consumer. Empty if it has none."""
        stream = await self._lanes.find(lane)
        method = f"CONSUMER.INFO.{stream.name}.{consumer_name(queue)}"
        return await self._connection.api(method, ignore=(_NO_CONSUMER,))

    async def publish(self, call: Call) -> Ticket:
        """Store the call for its current link. A second copy breaks no promise."""
        link, epoch = call.link, self._connection.epoch
        lane = link.lane
        subject, stream = self._subjects.calls(link.queue, lane), self.stream_of(lane)
        with tracing.sending(subject, for_group(call)) as traced:
            try:
                return Ticket(await stream.append(subject, codec.encode(traced)), epoch)
            except NotStoredError as error:
                self._note_refusal(lane, error)
                raise

    async def park(self, call: Call) -> Ticket:
        """Store the call behind its queue, so that it outlives its bridge while it waits."""
        lane, epoch = call.link.lane, self._connection.epoch
        subject = self._subjects.parked(
            call.link.queue, lane, caller_token(call.caller), call.bridge
        )
        try:
            sequence = await self.stream_of(lane).append(subject, codec.encode(call))
        except NotStoredError as error:
            self._note_refusal(lane, error)
            raise
        return Ticket(sequence, epoch, is_parked=True)

    def _note_refusal(self, lane: str, error: NotStoredError) -> None:
        if not isinstance(error, FullError | DeniedError):
            self._lanes.remake(lane)

    async def is_undelivered(self, call: Call, ticket: Ticket) -> bool:
        """Whether the call surely waits for its first worker. Cheap enough for a whole backlog."""
        consumer = await self._look_at(call.link)
        return ticket.epoch == self._connection.epoch and ticket.sequence > consumer.delivered

    async def was_delivered(self, call: Call, ticket: Ticket) -> bool:
        """Whether a worker may have been given the call, however lately."""
        consumer = await self._ask_consumer(call.link.lane, call.link.queue)
        return consumer is None or ticket.sequence <= consumer.delivered

    async def holds(self, call: Call, ticket: Ticket) -> bool:
        """Whether the stored call is still on its way to a worker, or with one."""
        epoch = self._connection.epoch
        if ticket.sequence <= (await self._look_at(call.link)).acked:
            return False
        if found := await self.is_stored(call, ticket):
            ticket.epoch = epoch
        return found

    async def delete(self, call: Call, ticket: Ticket, concurrency: int | None) -> None:
        if time.time() >= call.deadline:
            # A short deadline can pass before anyone has looked at the queue.
            await self._nudge(call.link)
        if concurrency and not ticket.is_parked:
            # Deleting a call frees its place, so one that a worker holds is the worker's to ack.
            position = await self._ask_consumer(call.link.lane, call.link.queue)
            if position is None or ticket.sequence <= position.delivered:
                return
        # A broker that came back empty gives the same number to another call, and so does the
        # stream that a lane has moved to.
        stream = await self._lanes.find(lane := call.link.lane)
        is_certain = ticket.epoch == self._connection.epoch and self._lanes.has_own_stream(lane)
        if is_certain or await self.is_stored(call, ticket):
            await self._delete(stream, ticket.sequence)

    async def sweep(self) -> None:
        """Delete calls that are over but stayed stored, as they can after a broker crash."""
        for stream in await self.streams():
            await self._sweep(stream)

    async def _sweep(self, stream: Stream) -> None:
        # Asked by subject, 2.9 can miss a message. So this walks the stream, a part each time.
        name, epoch = stream.name, self._connection.epoch
        for _ in range(_SWEPT_AT_ONCE):
            stored = await stream.get(seq=self._swept_to.get(name, 0) + 1, next_by_subj=">")
            self._swept_to[name] = stored.sequence if stored else 0
            if stored is None:
                return
            if await self._is_left_over(stored) and epoch == self._connection.epoch:
                await self._delete(stream, stored.sequence)

    async def _is_left_over(self, stored: Stored) -> bool:
        if self._subjects.parked_by(stored.subject):
            return _is_long_overdue(stored)
        consumer = await self._consumer(*self._subjects.queue_in(stored.subject))
        if stored.sequence <= consumer.acked:
            return True
        # One stuck entry holds the ack floor back. But a call that is long overdue, and is not
        # delivered again although workers are asking, is not waiting for anything either.
        is_passed_by = stored.sequence <= consumer.delivered and consumer.is_pulled
        return is_passed_by and _is_long_overdue(stored)

    async def is_stored(self, call: Call, ticket: Ticket) -> bool:
        stream = await self._lanes.find(call.link.lane)
        stored = await stream.get(seq=ticket.sequence)
        return stored is not None and call.id.encode() in stored.data

    async def call_at(self, lane: str, sequence: int) -> Call | None:
        """The call that is stored there. It stays until its worker has acked it."""
        stored = await (await self._lanes.find(lane)).get(seq=sequence)
        return call_codec.decode(stored.data) if stored else None

    async def _delete(self, stream: Stream, sequence: int) -> None:
        with contextlib.suppress(ApiError):
            await stream.delete_message(sequence)

    async def _look_at(self, link: Link) -> _ConsumerState:
        """The state of a queue in which a call has gone quiet, perhaps because a pull was lost."""
        consumer = await self._consumer(link.lane, link.queue)
        if not consumer.is_pulled:
            await self._nudge(link)
        return consumer

    async def _nudge(self, link: Link) -> None:
        if link.queue not in self._nudged:
            self._nudged.add(link.queue)
            asyncio.get_running_loop().call_later(1, self._nudged.remove, link.queue)
            await self._signals.send(tool_scope(link.tool), Nudge(link.queue))

    async def _consumer(self, lane: str, queue: str) -> _ConsumerState:
        """A consumer's state, asked for at most once a second however many calls wait."""
        key = f"{lane} {queue} {self._connection.epoch} {int(time.monotonic())}"
        if key not in self._consumers:
            self._consumers[key] = asyncio.ensure_future(self._ask_consumer(lane, queue))
            asyncio.get_running_loop().call_later(1, self._consumers.pop, key)
        if (info := await asyncio.shield(self._consumers[key])) is None:
            raise BrokerError("the broker did not describe the queue")
        return info

    async def _ask_consumer(self, lane: str, queue: str) -> _ConsumerState | None:
        try:
            info = await self.describe(lane, queue)
        except BrokerError as error:
            if isinstance(error, ApiError) and error.code == NO_STREAM:
                self._lanes.remake(lane)
            return None
        if not info:
            return _ConsumerState(0, 0)
        delivered = info["delivered"]["stream_seq"]
        # On 2.9 the ack floor can stay behind after a crash, though nothing awaits an ack.
        acked = info["ack_floor"]["stream_seq"] if info["num_ack_pending"] else delivered
        return _ConsumerState(delivered, acked, info["num_waiting"] > 0)
