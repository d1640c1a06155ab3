"""Fits a stream's settings to an account that limits consumers, or wants a size for each stream."""

import math
from typing import Any, NamedTuple

from toolbus.broker.connection import NO_STREAM, Connection
from toolbus.broker.limits import Account
from toolbus.broker.padding import BLOCK

ASSUMED = 1 << 30
"""What is divided in an account without max_file, since the server's is shared with others."""
SMALLEST = 64 * 1024
_GROWS_AT, _GROWS_TO = 1 / 2, 2.5
"""It grows before it is full enough for a warning."""
_MOST_OF_FREE = 3 / 4
"""The rest stays free, since other streams grow too, and more groups may yet need a queue."""


class Reservation(NamedTuple):
    """The share with which a stream starts, of the bytes that others have left to its bus."""

    namespace: str
    share: float

    @property
    def mark(self) -> str:
        """The description of a stream whose max_bytes we chose, and so may change."""
        return f"Sized by toolbus for the namespace {self.namespace}"

    def has_sized(self, config: dict[str, Any]) -> bool:
        return config.get("description") == self.mark

    def is_outgrown(self, info: dict[str, Any]) -> bool:
        config, stored = info["config"], info["state"]["bytes"]
        return self.has_sized(config) and stored > _GROWS_AT * config["max_bytes"]


async def fitted(
    connection: Connection, config: dict[str, Any], reservation: Reservation, stored: int = 0
) -> dict[str, Any]:
    """`config` as the account takes it, for a stream that holds `stored` bytes."""
    account, config = await connection.read_account(), dict(config)
    if account.limits.max_consumers > 0:
        # A stream without a limit of its own follows the account's, also when that is raised.
        config["max_consumers"] = -1
    size, is_sized = config.get("max_bytes", -1), reservation.has_sized(config)
    if size > 0 and not is_sized:
        return config
    if not account.limits.max_bytes_required:
        return config | {"max_bytes": -1, "description": ""} if is_sized else config
    # Shrinking a stream would evict messages, and so would a full one that discards the old.
    least = size if size > 0 else max(SMALLEST, 2 * stored)
    quota, most = await _room(connection, account, config, reservation)
    wanted = max(reservation.share * quota, _GROWS_TO * stored)
    size = max(least, int(min(wanted, most)))
    return config | {
        "max_bytes": size - size % BLOCK,
        "discard": "new",
        "description": reservation.mark,
    }


async def _room(
    connection: Connection, account: Account, config: dict[str, Any], reservation: Reservation
) -> tuple[float, float]:
    """For one replica: the bytes that are left to the bus, and the most that the stream may get."""
    replicas, limits = config.get("num_replicas", 1), account.limits
    copies = 1 if account.tier else replicas
    largest = limits.storage_max_stream_bytes if limits.storage_max_stream_bytes > 0 else math.inf
    if limits.max_storage <= 0:
        return ASSUMED / copies, largest
    quota = free = limits.max_storage
    for name in await connection.stream_names():
        info = await connection.api(f"STREAM.INFO.{name}", ignore=(NO_STREAM,))
        if not info or name == config["name"] or (other := info["config"])["storage"] != "file":
            continue
        # A tier counts one replica of each of its own streams. Otherwise every replica counts.
        counted = (other["num_replicas"] == replicas) if account.tier else other["num_replicas"]
        taken = counted * max(other["max_bytes"], info["state"]["bytes"])
        free -= taken
        if not reservation.has_sized(other):
            quota -= taken
    return quota / copies, min(largest, _MOST_OF_FREE * free / copies)
