"""Finds a bus of the same namespace in another JetStream domain, as on a leaf node and its hub.

The two would share their subjects but not their ledgers, so each would store the other's calls.
"""

import asyncio
import logging

from toolbus.broker.connection import Connection, Message
from toolbus.broker.stream import REFUSED, Stream
from toolbus.broker.subjects import Subjects
from toolbus.model.errors import SetupError

log = logging.getLogger(__name__)

_WAIT = 1.0
ADVICE = "Give every process the same domain in [nats], and delete the other bus's streams."


async def refuse_to_make(connection: Connection, subjects: Subjects, audit: Stream) -> None:
    """Raises SetupError if our JetStream has no such bus, and may be the wrong place for one."""
    if await audit.info():
        return
    where, own = f"NATS at {connection.address}", connection.server.own_domain
    # In this order, a bus that another process has just made here does not count.
    if await _count_streams(connection, subjects.audit(), enough=1) and not await audit.info():
        raise SetupError(
            f"{where} is linked to another JetStream domain that has the bus "
            f"{subjects.namespace!r}. Name that domain with domain in [nats]."
        )
    if connection.domain or not own:
        return
    if connection.server.is_leaf:  # Its link may be down, so a silent hub proves nothing.
        raise SetupError(
            f"{where} is a leaf node, and its own JetStream has no bus {subjects.namespace!r}. "
            f'Set domain in [nats]: to the hub\'s, or to "{own}" for a bus on this leaf.'
        )
    log.warning("A new bus goes into the JetStream domain %r, since [nats] names no domain.", own)


async def find(connection: Connection, subjects: Subjects) -> str | None:
    """A sentence, if there are two already."""
    could_be = connection.domain or connection.server.is_leaf or connection.server.own_domain
    if could_be and await _count_streams(connection, subjects.audit(), enough=2) > 1:
        return f"Two linked JetStream domains each have a bus {subjects.namespace!r}."
    return None


async def _count_streams(connection: Connection, subject: str, enough: int) -> int:
    """How many take the subject, in all the domains that are linked to ours now."""
    inbox, count, is_done = connection.new_inbox(), 0, asyncio.Event()

    def on_answer(message: Message) -> None:
        nonlocal count
        count += bool(message.data)
        # If nobody listens, the broker says so at once, in an empty message.
        if count >= enough or not message.data:
            is_done.set()

    await connection.subscribe(inbox, on_answer)
    try:
        connection.publish(subject, b"", inbox, REFUSED)
        await asyncio.wait_for(is_done.wait(), _WAIT)
    except TimeoutError:
        pass
    finally:
        await connection.unsubscribe(inbox)
    return count
