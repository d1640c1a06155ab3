"""What became of the last worker of each tool that has none.

Heartbeats say so until they are swept, or until a worker stops naming what it has dropped. So
bridges also store it in the catalog, where it stays until the tool is served again or forgotten.
"""

from collections.abc import Container, Iterable, Mapping
from enum import StrEnum

from toolbus.broker.bucket import Bucket
from toolbus.model import codec
from toolbus.model.codec import Codec, Record

PREFIX = "departure."
"""Before a definition's key."""


class How(StrEnum):
    LOST = "lost"
    LEFT = "left"
    """The worker was stopped or drained."""
    DROPPED = "dropped"
    """The worker went on without the tool, since its source no longer had it."""


class Departure(Record):
    worker: str
    how: How
    at: float
    """When the broker stored the worker's last word on it."""


_records: Codec[Departure] = Codec(Departure)


def latest(departures: Iterable[Departure | None]) -> Departure | None:
    """A worker that drops one version as it loses another has lost the tool."""
    known = filter(None, departures)
    return max(known, key=lambda each: (each.at, each.how is not How.DROPPED), default=None)


class Departures:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._known: dict[str, Departure] = {}
        self._stored: dict[str, Departure] = {}

    def of(self, key: str) -> Departure | None:
        return self._known.get(key)

    def take(self, key: str, data: bytes) -> None:
        """A record from the catalog. Raises FormatError."""
        key = key.removeprefix(PREFIX)
        self._stored[key] = stored = _records.decode(data)
        self._note(key, stored)

    def hear(self, heard: Mapping[str, Departure], settled: Container[str]) -> None:
        """`settled` are the definitions that are served again, or forgotten."""
        for key, departure in heard.items():
            self._note(key, departure)
        self._known = {key: each for key, each in self._known.items() if key not in settled}

    def _note(self, key: str, departure: Departure) -> None:
        self._known[key] = latest((departure, self._known.get(key))) or departure

    async def store(self, unserved: Iterable[str]) -> None:
        """Keep a record for these definitions, and for no others. Raises BrokerError."""
        wanted = {key: self._known[key] for key in unserved if key in self._known}
        for key in self._stored.keys() - wanted.keys():
            await self._bucket.remove(PREFIX + key)
            self._stored.pop(key, None)
        for key, ours in wanted.items():
            stored = self._stored.get(key)
            if not stored or (stored.worker, stored.how) != (ours.worker, ours.how):
                await self._bucket.put(PREFIX + key, codec.encode(ours))
                self._stored[key] = ours
