"""Leave a cluster node that is cut off from its peers, and yet answers pings.

Bridges and workers store a heartbeat every second or two. When nothing has been stored for longer,
the process tries one write here, and the same write through the other nodes. It moves only if this
node fails both before and after another has succeeded. An election, a cluster without a quorum and
a broker under load fail on all nodes alike, so they move nobody.
"""

import asyncio
import contextlib
import logging
import time

import nats.errors
from nats.aio.client import Srv

from toolbus.broker.connection import Connection
from toolbus.model.catalog import BEAT_EVERY
from toolbus.model.errors import BrokerError, DeniedError, FullError

log = logging.getLogger(__name__)

_SUSPECT_AFTER = BEAT_EVERY + 0.5
_PATIENCE = 1.0
_LONGEST_ELECTION = 15.0


async def watch(connection: Connection, subject: str) -> None:
    """`subject` is that of a key which this process may write, and which nobody reads."""
    better: Srv | None = None
    while True:
        # In a long outage, a fleet must not keep the other nodes busy with its logins.
        is_long = not better and time.monotonic() > connection.stored_at + _LONGEST_ELECTION
        await asyncio.sleep(3 if is_long else 0.25)
        client, epoch, stored_at = connection.client, connection.epoch, connection.stored_at
        is_suspect = time.monotonic() > stored_at + _SUSPECT_AFTER and client.other_servers
        is_stuck = is_suspect and client.is_connected and not await _stores(connection, subject)
        if not is_stuck or (epoch, stored_at) != (connection.epoch, connection.stored_at):
            better = None
        elif better:
            said = "NATS at %s cannot store, but %s can. Moving there."
            log.warning(said, client.node, better.uri.netloc.rpartition("@")[2])
            await client.move_to(better)
            better = None
        else:
            better = await _first_that_stores(connection, subject)


async def _stores(connection: Connection, subject: str) -> bool:
    """A read would prove nothing, since a replica that is cut off goes on answering."""
    try:
        await connection.store(subject, b"", timeout=_PATIENCE)
    except BrokerError as error:
        return isinstance(error, FullError | DeniedError)  # No other node would say otherwise.
    return True


async def _first_that_stores(connection: Connection, subject: str) -> Srv | None:
    tries = [
        asyncio.create_task(_try(connection, each, subject))
        for each in connection.client.other_servers
    ]
    try:
        for done in asyncio.as_completed(tries):
            if server := await done:
                return server
        return None
    finally:
        for each in tries:
            each.cancel()


async def _try(connection: Connection, server: Srv, subject: str) -> Srv | None:
    subject, headers = connection.addressed(subject, b"", None)
    with contextlib.suppress(nats.errors.Error, OSError, BrokerError):
        async with connection.visit(server) as visitor:
            if visitor.cluster == connection.client.cluster:
                answer = await visitor.request(subject, b"", _PATIENCE, headers=headers)
                connection.unwrap(answer.data)
                return server
    return None
