"""The parts of the JetStream stream API that the queue and the buckets share."""

import base64
from collections.abc import Awaitable
from typing import Any, NamedTuple

from toolbus.broker.cipher import PLAIN, Cipher
from toolbus.broker.connection import ApiError, Connection

NANOSECONDS = 1_000_000_000
_NO_MESSAGE = 10037
NO_STREAM = 10059
_NAME_IN_USE = 10058


class Stored(NamedTuple):
    data: bytes
    sequence: int
    subject: str = ""


class Stream:
    def __init__(
        self, connection: Connection, name: str, config: dict[str, Any], cipher: Cipher = PLAIN
    ) -> None:
        self._connection = connection
        self.cipher = cipher
        self.name = name
        self._config = {"name": name, "storage": "file", **config}

    async def info(self) -> dict[str, Any] | None:
        """What the broker says of the stream, or None if it has no such stream."""
        return await self._if_present("INFO")

    async def delete(self) -> None:
        await self._if_present("DELETE")

    async def _if_present(self, method: str) -> dict[str, Any] | None:
        try:
            return await self._connection.api(f"STREAM.{method}.{self.name}")
        except ApiError as error:
            if error.code != NO_STREAM:
                raise
            return None

    async def ensure(self, update: bool) -> None:
        """Create the stream if it is missing. With `update`, also apply our settings to it."""
        if not (info := await self.info()):
            try:
                await self._connection.api(f"STREAM.CREATE.{self.name}", self._config)
            except ApiError as error:
                if error.code != _NAME_IN_USE:
                    raise
                await self.ensure(update)
            return
        current = info["config"]
        fixed = {"max_consumers": current["max_consumers"]}  # Older servers cannot change it.
        if update and (wanted := current | self._config | fixed) != current:
            await self._connection.api(f"STREAM.UPDATE.{self.name}", wanted)

    async def check_ready(self, subject: str) -> None:
        """Raises BrokerError if it is too early for a consumer. `subject` is one of the stream's.

        Before 2.9.15, a new stream can be found before it can send, and a consumer that is made
        then never delivers. A stream that answers a message, if only to refuse it, can send.
        """
        if self._connection.version < (2, 9, 15):
            refused = {"Nats-Expected-Stream": f"not-{self.name}"}
            await self._connection.request(subject, headers=refused)

    def append(
        self, subject: str, data: bytes, headers: dict[str, str] | None = None
    ) -> Awaitable[int]:
        """Store a message, and give its sequence number."""
        return self._connection.store(subject, self.cipher.seal(data, subject), headers)

    async def get(self, **query: object) -> Stored | None:
        """One message, from the stream's leader."""
        try:
            found = (await self._connection.api(f"STREAM.MSG.GET.{self.name}", query))["message"]
        except ApiError as error:
            if error.code == _NO_MESSAGE:
                return None
            raise
        data = self.cipher.open(base64.b64decode(found.get("data", "")), found["subject"])
        return Stored(data, found["seq"], found["subject"])

    async def sequences(self) -> range:
        """From the first message that is kept to the last."""
        state = await self.state()
        end = state["last_seq"] + 1
        return range(state["first_seq"] if state["messages"] else end, end)

    async def state(self) -> dict[str, Any]:
        return dict((await self._connection.api(f"STREAM.INFO.{self.name}"))["state"])

    async def subjects(self, pattern: str) -> list[str]:
        """The subjects that hold messages."""
        return list(await self.counts(pattern))

    async def counts(self, pattern: str) -> dict[str, int]:
        """How many messages each of them holds."""
        found: dict[str, int] = {}
        offset = 0
        while True:
            query = {"subjects_filter": pattern, "offset": offset}
            info = await self._connection.api(f"STREAM.INFO.{self.name}", query)
            page = info["state"].get("subjects", {})
            found |= page
            offset += len(page)
            if not page or offset >= info.get("total", 0):
                return found

    async def purge(self, pattern: str) -> None:
        await self._connection.api(f"STREAM.PURGE.{self.name}", {"filter": pattern})
