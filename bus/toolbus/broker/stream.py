"""A JetStream stream, which holds a queue, a bucket or the audit log."""

import base64
from collections.abc import Awaitable
from datetime import datetime
from typing import Any, NamedTuple

from toolbus.broker.cipher import PLAIN, Cipher
from toolbus.broker.connection import Connection

NANOSECONDS = 1_000_000_000
_NO_MESSAGE = 10037
NO_STREAM = 10059
_NAME_IN_USE = 10058


class Stored(NamedTuple):
    data: bytes
    sequence: int
    subject: str = ""
    written: float = 0.0
    """By the broker's clock."""
    headers: bytes = b""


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
        return await self._api("INFO", ignore=NO_STREAM) or None

    async def delete(self) -> None:
        await self._api("DELETE", ignore=NO_STREAM)

    async def ensure(self, update: bool) -> None:
        """Create the stream if it is missing. With `update`, also apply our settings to it."""
        if not (info := await self.info()):
            if not await self._api("CREATE", self._config, ignore=_NAME_IN_USE):
                await self.ensure(update)
            return
        current = info["config"]
        fixed = {"max_consumers": current["max_consumers"]}  # Older servers cannot change it.
        if update and (wanted := current | self._config | fixed) != current:
            await self._api("UPDATE", wanted)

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
        if not (stored := await self.get_sealed(**query)):
            return None
        return stored._replace(data=self.cipher.open(stored.data, stored.subject))

    async def get_sealed(self, **query: object) -> Stored | None:
        """The same as it is stored, which takes no key."""
        if not (found := (await self._api("MSG.GET", query, ignore=_NO_MESSAGE)).get("message")):
            return None
        data, headers = (base64.b64decode(found.get(part, "")) for part in ("data", "hdrs"))
        written = datetime.fromisoformat(found["time"]).timestamp()
        return Stored(data, found["seq"], found["subject"], written, headers)

    async def delete_message(self, sequence: int) -> None:
        await self._api("MSG.DELETE", {"seq": sequence, "no_erase": True})

    async def sequences(self) -> range:
        """From the first message that is kept to the last."""
        state = await self.state()
        end = state["last_seq"] + 1
        return range(state["first_seq"] if state["messages"] else end, end)

    async def state(self) -> dict[str, Any]:
        return dict((await self._api("INFO"))["state"])

    async def counts(self, pattern: str) -> dict[str, int]:
        """The subjects that hold messages, and how many each of them holds."""
        found: dict[str, int] = {}
        offset = 0
        while True:
            info = await self._api("INFO", {"subjects_filter": pattern, "offset": offset})
            page = info["state"].get("subjects", {})
            found |= page
            offset += len(page)
            if not page or offset >= info.get("total", 0):
                return found

    async def purge(self, pattern: str) -> None:
        await self._api("PURGE", {"filter": pattern})

    async def _api(self, method: str, body: object = None, ignore: int = 0) -> dict[str, Any]:
        ignored = (ignore,) if ignore else ()
        return await self._connection.api(f"STREAM.{method}.{self.name}", body, ignore=ignored)
