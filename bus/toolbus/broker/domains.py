"""JetStream in another domain, as a hub's is for the clients of a leaf node.

A leaf keeps its clients connected when it loses its hub, and tells them nothing. So each process
asks the domain twice a second, and takes a missing answer for a lost connection. Whatever copes
with a broker that is away, or comes back empty, then copes with this too.
"""

import asyncio
import contextlib
import logging
import time
from typing import Any

import msgspec

from toolbus.broker.connection import LINK_CHECKED_EVERY, Connection
from toolbus.broker.server import Hub
from toolbus.model.errors import BrokerError, SetupError

log = logging.getLogger(__name__)

SERVER_STATUS = "$SYS.REQ.ACCOUNT.PING.STATZ"
"""Counts an account's own traffic. Each server puts its version and its time in the answer."""
FOR_A_LEAF = "On a leaf node, name its hub's JetStream domain with domain in [nats]."


async def reach(connection: Connection, patience: float | None) -> None:
    """Wait for the domain that `[nats]` names, if any, and watch the way to it from then on."""
    if not connection.domain:
        return await _refuse_bare_leaf(connection)
    began, has_warned = time.monotonic(), False
    while (info := await _ask(connection)) is None:
        waited = time.monotonic() - began
        if patience and waited > patience:
            raise SetupError(f"{_not_found(connection)}.")
        if not (patience or has_warned) and waited > 1:
            log.warning("%s. Waiting for it.", _not_found(connection))
            has_warned = True
        await asyncio.sleep(LINK_CHECKED_EVERY)
    if connection.server.is_remote:
        status = {}
        with contextlib.suppress(BrokerError):
            status = {} if connection.group else await server_status(connection)
        connection.hub = Hub(status, has_api_level="level" in info.get("api", {}))
    connection.background.spawn(_watch(connection))
    return None


async def _refuse_bare_leaf(connection: Connection) -> None:
    """The leaf's own configuration can lead to the hub's JetStream, so it is asked first."""
    is_bare = connection.server.is_leaf and not connection.server.runs_jetstream
    if is_bare and not connection.group and await _ask(connection) is None:
        raise SetupError(f"NATS at {connection.address} has no JetStream. {FOR_A_LEAF}")


async def server_status(connection: Connection) -> dict[str, Any]:
    """What a server of our JetStream's domain says of itself."""
    query = (
        msgspec.json.encode({"domain": connection.domain}) if connection.server.is_remote else b""
    )
    answer = await connection.request(SERVER_STATUS, query, timeout=1 if query else 3)
    try:
        return dict(msgspec.json.decode(answer.data)["server"])
    except (ValueError, KeyError, TypeError):
        raise BrokerError("its answer does not describe it") from None


async def _ask(connection: Connection) -> dict[str, Any] | None:
    """An error is an answer too, since it has come over the link."""
    try:
        answer = await connection.request(f"{connection.api_prefix}.INFO", even_if_cut_off=True)
    except BrokerError:
        return None
    return dict(msgspec.json.decode(answer.data))


async def _watch(connection: Connection) -> None:
    while True:
        await asyncio.sleep(LINK_CHECKED_EVERY)
        epoch = connection.epoch
        is_linked = not connection.server.is_remote or await _ask(connection) is not None
        if connection.client.is_connected and epoch == connection.epoch:
            _set_linked(connection, is_linked)


def _set_linked(connection: Connection, is_linked: bool) -> None:
    was_linked, connection.is_linked = connection.is_linked, is_linked
    if was_linked and not is_linked:
        said = "NATS at %s has lost the JetStream domain %r; waiting for it."
        log.warning(said, connection.address, connection.domain)
        connection.end_epoch()
    elif is_linked and not was_linked:
        log.info("Reached the JetStream domain %r again.", connection.domain)
        connection.start_over()


def _not_found(connection: Connection) -> str:
    own = connection.server.own_domain
    return (
        f"No JetStream answers in the domain {connection.domain!r} through NATS at "
        f"{connection.address}{f', whose own domain is {own!r}' if own else ''}. Check domain in "
        "[nats], that this leaf node is linked to its hub, and that our user may use the domain"
    )
