"""A NATS key-value bucket.

nats-py's own needs the bucket to exist when it is opened, and follows each lost `create()` with a
read that may be stale. Here a write is one request, and only its answer decides.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import nats.errors
import nats.js.errors

from toolbus.broker import padding
from toolbus.broker.cipher import PLAIN, Cipher
from toolbus.broker.connection import ApiError, Connection
from toolbus.broker.quota import Reservation
from toolbus.broker.stream import NANOSECONDS, NO_RESERVATION, Stored, Stream
from toolbus.model import codec
from toolbus.model.codec import Codec, T
from toolbus.model.errors import BrokerError

_WRONG_REVISION = {10071, 10164}


class Change(NamedTuple):
    key: str
    data: bytes
    """Empty for a key that was deleted in a way that watchers see, as NATS's own tools do."""
    revision: int
    written: float


class Bucket:
    def __init__(
        self,
        connection: Connection,
        name: str,
        replicas: int,
        keep: float = 0,
        cipher: Cipher = PLAIN,
        reservation: Reservation = NO_RESERVATION,
    ) -> None:
        self._connection = connection
        self._cipher = cipher
        self._name = name
        self._prefix = f"$KV.{name}."
        self._direct = f"{connection.api_prefix}.DIRECT.GET.KV_{name}.{self._prefix}"
        config = {
            "subjects": [f"{self._prefix}>"],
            "num_replicas": replicas,
            "max_age": int(keep * NANOSECONDS),
            "duplicate_window": NANOSECONDS,
            "max_msgs": -1,
            "max_msgs_per_subject": 1,
            "discard": "new",
            "allow_direct": True,
            # With this header, whoever may write one key could erase all the others.
            "allow_rollup_hdrs": False,
        }
        self.stream = Stream(connection, f"KV_{name}", config, cipher, reservation)

    async def get(self, key: str) -> Stored | None:
        """Read from any replica, so perhaps an old value. A worker can be confined to its keys."""
        message = await self._connection.request(self._direct + key)
        headers = message.headers or {}
        if headers.get("Status") == "404":
            return None
        if "Status" in headers:
            raise BrokerError(headers.get("Description", "the read failed"))
        if padding.HEADER in headers and self._connection.group:
            self._connection.pad()  # A confined worker may not look at a stream's settings.
        data = self._cipher.open(message.data, self._prefix + key)
        return Stored(data, int(headers["Nats-Sequence"]))

    async def get_latest(self, key: str) -> Stored | None:
        """Read from the leader, which takes the right to read the whole bucket."""
        return await self.stream.get(last_by_subj=self._prefix + key)

    async def read(self, key: str, records: Codec[T]) -> tuple[T | None, int]:
        """What `get` finds, decoded, and the revision with which to `swap` it."""
        return _decoded(await self.get(key), records)

    async def read_latest(self, key: str, records: Codec[T]) -> tuple[T | None, int]:
        return _decoded(await self.get_latest(key), records)

    def key_of(self, stored: Stored) -> str:
        return stored.subject.removeprefix(self._prefix)

    def subject(self, key: str) -> str:
        return self._prefix + key

    def opened(self, change: Change) -> bytes:
        """A watch gives values as they are stored, which may be encrypted."""
        return self._cipher.open(change.data, self._prefix + change.key)

    async def put(self, key: str, data: bytes, headers: dict[str, str] | None = None) -> int:
        return await self.stream.append(self._prefix + key, data, headers)

    async def swap(
        self, key: str, data: bytes, revision: int, headers: dict[str, str] | None = None
    ) -> int | None:
        """Write if the key is still at `revision` (0: absent). Returns the new one, or None."""
        headers = {"Nats-Expected-Last-Subject-Sequence": str(revision), **(headers or {})}
        try:
            return await self.stream.append(self._prefix + key, data, headers)
        except ApiError as error:
            if error.code in _WRONG_REVISION:
                return None
            raise

    async def update(
        self,
        key: str,
        change: Callable[[bytes | None], T | None],
        encode: Callable[[T], bytes] = codec.encode,
    ) -> T | None:
        """Store and return what `change` makes of the latest value, unless that is None.

        `change` gets None for an absent key, and runs again whenever someone else was first.
        """
        while True:
            stored = await self.get_latest(key)
            record = change(stored.data if stored else None)
            if record is None:
                return None
            if await self.swap(key, encode(record), stored.sequence if stored else 0):
                return record

    async def keys(self, pattern: str = ">") -> list[str]:
        subjects = await self.stream.counts(self._prefix + pattern)
        return [subject.removeprefix(self._prefix) for subject in subjects]

    async def remove(self, pattern: str) -> None:
        """Remove keys without leaving a marker. Watchers are not told."""
        await self.stream.purge(self._prefix + pattern)

    @contextlib.asynccontextmanager
    async def watch(self) -> AsyncIterator[AsyncIterator[Change | None]]:
        """Every key's value, then None, then each change."""

        async def changes() -> AsyncIterator[Change | None]:
            async for entry in watcher:
                if entry is None:
                    yield None
                else:
                    written = entry.created.timestamp()
                    yield Change(entry.key, entry.value or b"", entry.revision, written)

        connection = self._connection
        try:
            jetstream = connection.client.jetstream(prefix=connection.api_prefix, timeout=2)
            bucket = await jetstream.key_value(self._name)
            watcher = await bucket.watchall(inactive_threshold=5)
        except nats.js.errors.APIError as error:
            if limit := connection.account.explain(error.err_code or 0, str(error)):
                connection.problems.report_limit(limit)
            raise BrokerError(str(error)) from None
        except (nats.errors.Error, TimeoutError) as error:
            raise BrokerError(str(error)) from None
        try:
            yield changes()
        finally:
            # As a watch begins, nats-py's reader can swallow the cancellation that `stop` sends.
            if reader := getattr(watcher._sub, "_wait_for_msgs_task", None):
                asyncio.get_running_loop().call_later(1, reader.cancel)
            with contextlib.suppress(nats.errors.Error):
                await watcher.stop()  # type: ignore[no-untyped-call]


def _decoded(stored: Stored | None, records: Codec[T]) -> tuple[T | None, int]:
    return (records.decode(stored.data), stored.sequence) if stored else (None, 0)
