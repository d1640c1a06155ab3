"""What can be learnt about a broker and its users without writing to it."""

import re
import time
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import msgspec

from toolbus.broker.connection import Connection
from toolbus.broker.stream import Stream
from toolbus.maintenance.rights import SERVER_TIME
from toolbus.model.catalog import DEAD_AFTER, SENT_HEADER
from toolbus.model.errors import BrokerError
from toolbus.stores.queues.queue import Queue

_SENT = re.compile(rf"{SENT_HEADER}: (\d+\.\d+)".encode())


class Replication(NamedTuple):
    """How one stream is replicated."""

    stream: str
    replicas: int
    offline: list[str]


class ClockOffset(NamedTuple):
    """The broker's time, and how far this machine's clock is ahead of it, give or take `error`."""

    now: float
    ahead: float
    error: float


async def replication(streams: Iterable[Stream], queue: Queue) -> list[Replication]:
    """For each of these streams that exists, and for those of the queues."""
    found = []
    for stream in (*streams, *map(queue.stream_of, await queue.lanes())):
        if info := await stream.info():
            peers = info.get("cluster", {}).get("replicas", ())
            offline = [peer["name"] for peer in peers if peer.get("offline")]
            found.append(Replication(stream.name, info["config"]["num_replicas"], offline))
    return found


async def account_storage(connection: Connection) -> tuple[int, int | None]:
    """The bytes that our account stores, and its limit. It is not told the server's own."""
    info = await connection.api("INFO")
    limit = info["limits"]["max_storage"]
    return info["storage"], limit if limit > 0 else None


async def read_clock(connection: Connection) -> ClockOffset:
    """The best of three readings."""

    async def read() -> ClockOffset:
        asked = time.time()
        answer = await connection.request(SERVER_TIME)
        error = (time.time() - asked) / 2
        try:
            said = msgspec.json.decode(answer.data)["server"]["time"]
            now = datetime.fromisoformat(said).timestamp()
        except (ValueError, KeyError, TypeError):
            raise BrokerError("its answer holds no time") from None
        return ClockOffset(now, asked + error - now, error)

    return min([await read() for _ in range(3)], key=lambda reading: reading.error)


async def process_clocks(catalog: Stream, now: float) -> dict[str, float]:
    """How far each live process is ahead of the broker, less the trip of its last heartbeat."""
    ahead = {}
    if not await catalog.info():
        return {}
    for subject in await catalog.counts("$KV.*.beat.>"):
        beat = await catalog.get_sealed(last_by_subj=subject)  # None if it was swept meanwhile.
        if beat and (sent := _SENT.search(beat.headers)) and beat.written > now - DEAD_AFTER:
            ahead[subject.rpartition(".")[2]] = float(sent[1]) - beat.written
    return ahead
