"""Speaks for a worker whose event loop is blocked, from the watchdog's thread.

It has a connection of its own, and only reads the worker's jobs. So nothing that it does is needed
for safety: if it fails, the worker is taken for frozen.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from toolbus.broker.connection import Connection, Message
from toolbus.broker.notices import Held
from toolbus.bus import Bus
from toolbus.model.errors import BrokerError, SetupError
from toolbus.stores.catalog import HeartbeatSender
from toolbus.stores.ledger import Claim
from toolbus.stores.queues.pulling import Delivery, Puller
from toolbus.stores.queues.queue import ACK_WAIT
from toolbus_workers.runtime.containment.watchdog import Blockage
from toolbus_workers.runtime.job import Job

log = logging.getLogger(__name__)

_SPEAK_EVERY = 1.0
_MOST_HAND_BACKS = 4
"""A call that keeps coming back has no other worker to go to."""


async def stand_in(
    new_bus: Callable[[], Bus],
    blocked: Connection,
    jobs: Mapping[str, Job],
    pullers: Callable[[], Iterable[Puller]],
    heartbeats: HeartbeatSender,
    blockage: Blockage,
) -> None:
    bus = new_bus()
    bus.connection.beside = blocked
    if blocked.pads:
        bus.connection.pad()
    try:
        await bus.connect(None)
        while not blockage.is_over:
            next_round = asyncio.ensure_future(asyncio.sleep(_SPEAK_EVERY))
            for puller in pullers():
                hand_back = partial(_hand_back, bus.connection, blockage, puller)
                await bus.connection.subscribe(puller.subject, hand_back)
                if time.monotonic() > blockage.since + ACK_WAIT:
                    puller.abandon()
            held = [job for job in list(jobs.values()) if _is_held(job)]
            await asyncio.gather(
                *(_keep(bus, job, blockage.topic.tool) for job in held),
                heartbeats.repeat(bus.catalog, blockage.problem, blockage.topic),
                next_round,
                return_exceptions=True,
            )
    except (BrokerError, SetupError) as error:
        log.warning("Cannot keep the calls in hand while the event loop is blocked: %s", error)
    finally:
        await bus.close()


def _hand_back(
    connection: Connection, blockage: Blockage, puller: Puller, message: Message
) -> None:
    """Only its own connection can take a pull back, but another can hear what that is dealt."""
    if message.reply and not blockage.is_over:
        delivery = Delivery(connection, message.subject, message.reply)
        if delivery.number <= _MOST_HAND_BACKS:
            puller.abandon()
            delivery.hand_back()


def _is_held(job: Job) -> bool:
    """After `stop_at` no worker would start the call, so another can end it, or hand it over."""
    return time.time() < job.stop_at and not (job.lease and job.lease.is_awaiting_owner)


async def _keep(bus: Bus, job: Job, culprit: str) -> None:
    """A call of another tool that has not begun is left to go to another worker."""
    has_begun = bool(job.attempts) or job.link.tool == culprit
    if has_begun:
        _say_held(bus, job)
    if job.lease:
        # The ledger is asked, since the loop may not have read the answer to its claim.
        claim, revision = await bus.ledger.read(job.call)
        if isinstance(claim, Claim) and claim.token == job.lease.token:
            await bus.ledger.write(job.call, claim, revision)
            if not has_begun:
                _say_held(bus, job)


def _say_held(bus: Bus, job: Job) -> None:
    bus.notices.send(job.call, Held(job.call.hop.link), list(job.caller.bridges))
    for each in list(job.deliveries):
        Delivery(bus.connection, each.subject, each.reply).keep()
