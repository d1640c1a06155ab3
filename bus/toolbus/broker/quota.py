"""Fits a stream's settings to an account that limits consumers, or wants a size for each stream."""

from typing import Any, NamedTuple

from toolbus.broker.connection import NO_STREAM, Connection
from toolbus.broker.limits import Account
from toolbus.broker.padding import BLOCK

ASSUMED = 1 << 30
"""The quota of an account without max_file. A client is not told the server's own limit."""
_SMALLEST = 64 * 1024


class Budget(NamedTuple):
    """A stream's share of the bytes that others have left to its bus."""

    namespace: str
    share: float

    @property
    def mark(self) -> str:
        """The description of a stream whose max_bytes we chose, and so may change."""
        return f"Sized by toolbus for the namespace {self.namespace}"


async def fitted(
    connection: Connection, config: dict[str, Any], budget: Budget, stored: int = 0
) -> dict[str, Any]:
    """`config` as the account takes it, for a stream that holds `stored` bytes."""
    account, config = await connection.read_account(), dict(config)
    if account.limits.max_consumers > 0:
        # A stream without a limit of its own follows the account's, also when that is raised.
        config["max_consumers"] = -1
    is_sized = config.get("description") == budget.mark
    if config.get("max_bytes", -1) > 0 and not is_sized:
        return config
    if not account.limits.max_bytes_required:
        return config | {"max_bytes": -1, "description": ""} if is_sized else config
    # Shrinking a stream would evict messages, and so would a full one that discards the old.
    least = config["max_bytes"] if config.get("max_bytes", -1) > 0 else max(_SMALLEST, 2 * stored)
    most = max(least, await _share(connection, account, config, budget))
    return config | {"max_bytes": most - most % BLOCK, "discard": "new", "description": budget.mark}


async def _share(
    connection: Connection, account: Account, config: dict[str, Any], budget: Budget
) -> int:
    replicas, limits = config.get("num_replicas", 1), account.limits
    quota = free = limits.max_storage if limits.max_storage > 0 else ASSUMED
    for name in await connection.stream_names():
        info = await connection.api(f"STREAM.INFO.{name}", ignore=(NO_STREAM,))
        if not info or name == config["name"] or (other := info["config"])["storage"] != "file":
            continue
        # A tier counts one replica of each of its own streams. Otherwise every replica counts.
        copies = (other["num_replicas"] == replicas) if account.tier else other["num_replicas"]
        taken = copies * max(other["max_bytes"], info["state"]["bytes"])
        if other.get("description") == budget.mark:
            free -= taken
        elif limits.max_storage > 0:
            quota, free = quota - taken, free - taken
    # Half of what is free always stays so, since any number of groups may yet need a queue.
    share = int(min(budget.share * quota, free / 2)) // (1 if account.tier else replicas)
    largest = limits.storage_max_stream_bytes
    return min(share, largest) if largest > 0 else share
