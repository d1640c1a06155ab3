"""What can be learnt about a broker and its users without writing to it."""

import contextlib
import math
import re
import time
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from toolbus.broker.connection import Connection
from toolbus.broker.domains import server_status
from toolbus.broker.stream import Stored, Stream
from toolbus.model.catalog import DEAD_AFTER, SENT_HEADER, heartbeats
from toolbus.model.codec import FormatError
from toolbus.model.errors import BrokerError
from toolbus.model.names import untoken
from toolbus.stores.queues.queue import Queue

_SENT = re.compile(rf"{SENT_HEADER}: (\d+\.\d+)".encode())


class StreamFacts(NamedTuple):
    name: str
    replicas: int
    offline: list[str]
    """The servers of those replicas that are."""
    consumers: int
    room: float
    """How many more bytes it takes before its max_bytes makes it refuse them."""


class ClockOffset(NamedTuple):
    """The broker's time, and how far this machine's clock is ahead of it, give or take `error`."""

    now: float
    ahead: float
    error: float


async def describe(streams: Iterable[Stream], queue: Queue) -> list[StreamFacts]:
    """Each of these streams that exists, and those of the queues."""
    found = []
    for stream in (*streams, *await queue.streams()):
        if info := await stream.info():
            config, state = info["config"], info["state"]
            peers = info.get("cluster", {}).get("replicas", ())
            offline = [peer["name"] for peer in peers if peer.get("offline")]
            consumers = state["consumer_count"]
            is_capped = config["max_bytes"] > 0 and config["discard"] == "new"
            room = config["max_bytes"] - state["bytes"] if is_capped else math.inf
            found.append(StreamFacts(stream.name, config["num_replicas"], offline, consumers, room))
    return found


async def limits_met(catalog: Stream) -> list[str]:
    """What live workers say of the broker's limits."""
    said: set[str] = set()
    for stored in await _live_heartbeats(catalog, time.time()):
        with contextlib.suppress(FormatError):
            if not (beat := heartbeats.decode(stored.data)).leaving:
                reported = zip(beat.problems, beat.topics, strict=False)
                said.update(problem for problem, topic in reported if topic.limit)
    return sorted(said)


async def bridges(catalog: Stream) -> list[str]:
    """Those that have not said that they leave. A full broker has only their old heartbeats."""
    found = []
    for stored in await _live_heartbeats(catalog, -math.inf):
        with contextlib.suppress(FormatError):
            beat = heartbeats.decode(stored.data)
            found += [beat.process] * (beat.process.startswith("bridge") and not beat.leaving)
    return found


async def tool_names(catalog: Stream) -> set[str]:
    """Of every tool that has been registered."""
    subjects = await catalog.counts("$KV.*.tool.>") if await catalog.info() else ()
    return {untoken(subject.split(".")[3]) for subject in subjects}


async def read_clock(connection: Connection) -> ClockOffset:
    """The best of three readings."""

    async def read() -> ClockOffset:
        asked = time.time()
        server = await server_status(connection)
        error = (time.time() - asked) / 2
        try:
            now = datetime.fromisoformat(server["time"]).timestamp()
        except (ValueError, KeyError, TypeError):
            raise BrokerError("its answer holds no time") from None
        return ClockOffset(now, asked + error - now, error)

    return min([await read() for _ in range(3)], key=lambda reading: reading.error)


async def process_clocks(catalog: Stream, now: float) -> dict[str, float]:
    """How far each live process is ahead of the broker, less the trip of its last heartbeat."""
    return {
        beat.subject.rpartition(".")[2]: float(sent[1]) - beat.written
        for beat in await _live_heartbeats(catalog, now)
        if (sent := _SENT.search(beat.headers))
    }


async def _live_heartbeats(catalog: Stream, now: float) -> list[Stored]:
    subjects = await catalog.counts("$KV.*.beat.>") if await catalog.info() else ()
    # One may have been swept meanwhile.
    beats = [await catalog.get_sealed(last_by_subj=subject) for subject in subjects]
    return [beat for beat in beats if beat and beat.written > now - DEAD_AFTER]
