"""What can be learnt about a broker and its users without writing to it."""

import re
import time
from datetime import datetime
from typing import NamedTuple

import msgspec

from toolbus.bus import Bus
from toolbus.maintenance.rights import SERVER_TIME
from toolbus.model.catalog import DEAD_AFTER, SENT_HEADER
from toolbus.model.errors import BrokerError

_SENT = re.compile(rf"{SENT_HEADER}: (\d+\.\d+)".encode())


class Copies(NamedTuple):
    """How one stream is replicated."""

    stream: str
    replicas: int
    offline: list[str]


class Reading(NamedTuple):
    """The broker's time, and how far this machine's clock is ahead of it, give or take `error`."""

    now: float
    ahead: float
    error: float


async def copies(bus: Bus) -> list[Copies]:
    """For each of the bus's streams that exists."""
    found = []
    for stream in (*bus.streams, *map(bus.queue.stream_of, await bus.queue.lanes())):
        if info := await stream.info():
            peers = info.get("cluster", {}).get("replicas", ())
            offline = [peer["name"] for peer in peers if peer.get("offline")]
            found.append(Copies(stream.name, info["config"]["num_replicas"], offline))
    return found


async def account_storage(bus: Bus) -> tuple[int, int | None]:
    """The bytes that our account stores, and its limit. It is not told the server's own."""
    info = await bus.connection.api("INFO")
    limit = info["limits"]["max_storage"]
    return info["storage"], limit if limit > 0 else None


async def read_clock(bus: Bus) -> Reading:
    """The best of three readings."""

    async def read() -> Reading:
        asked = time.time()
        answer = await bus.connection.request(SERVER_TIME)
        error = (time.time() - asked) / 2
        try:
            said = msgspec.json.decode(answer.data)["server"]["time"]
            now = datetime.fromisoformat(said).timestamp()
        except (ValueError, KeyError, TypeError):
            raise BrokerError("its answer holds no time") from None
        return Reading(now, asked + error - now, error)

    return min([await read() for _ in range(3)], key=lambda reading: reading.error)


async def process_clocks(bus: Bus, now: float) -> dict[str, float]:
    """How far each live process is ahead of the broker, less the trip of its last heartbeat."""
    stream, ahead = bus.catalog.bucket.stream, {}
    if not await stream.info():
        return {}
    for subject in await stream.counts("$KV.*.beat.>"):
        beat = await stream.get_sealed(last_by_subj=subject)  # None if it was swept meanwhile.
        if beat and (sent := _SENT.search(beat.headers)) and beat.written > now - DEAD_AFTER:
            ahead[subject.rpartition(".")[2]] = float(sent[1]) - beat.written
    return ahead
