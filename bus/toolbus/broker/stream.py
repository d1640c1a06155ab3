"""A JetStream stream, which holds a queue, a bucket or the audit log."""

import base64
from collections.abc import Awaitable
from datetime import datetime
from typing import Any, NamedTuple

from toolbus.broker import quota
from toolbus.broker.cipher import PLAIN, Cipher
from toolbus.broker.connection import NO_STREAM, ApiError, Connection
from toolbus.broker.limits import LimitError
from toolbus.broker.quota import Reservation

NANOSECONDS = 1_000_000_000
_NO_MESSAGE = 10037
_NAME_IN_USE = 10058
_INVALID = 10052
NO_RESERVATION = Reservation("", 0)
REFUSED = {"Nats-Expected-Stream": "none.of.them"}
"""Every stream answers a message with these headers, and none stores it."""


class Stored(NamedTuple):
    data: bytes
    sequence: int
    subject: str = ""
    written: float = 0.0
    """By the broker's clock."""
    headers: bytes = b""


class Stream:
    def __init__(
        self,
        connection: Connection,
        name: str,
        config: dict[str, Any],
        cipher: Cipher = PLAIN,
        reservation: Reservation = NO_RESERVATION,
    ) -> None:
        self._connection = connection
        self.cipher = cipher
        self.name = name
        self._reservation = reservation
        self._config = {"name": name, "storage": "file", **config}

    async def info(self) -> dict[str, Any] | None:
        """What the broker says of the stream, or None if it has no such stream."""
        if info := await self._api("INFO", ignore=NO_STREAM):
            self._heed(info["config"])
        return info or None

    async def delete(self) -> None:
        await self._api("DELETE", ignore=NO_STREAM)

    async def ensure(self, update: bool) -> None:
        """Create the stream if it is missing. With `update`, also apply our settings to it."""
        if info := await self.info():
            if update:
                await self._update(info, self._config)
            return
        try:
            config = await self.fitted(self._config)
            is_ours = await self._configure("CREATE", config, ignore=_NAME_IN_USE)
        except LimitError:
            # If another process has just made it, an older server counts it twice.
            if is_ours := not await self.info():
                raise
        if not is_ours:
            await self.ensure(update)

    async def update(self, settings: dict[str, Any]) -> None:
        """Change these settings if the stream exists, and fit it to the account's limits."""
        if info := await self.info():
            await self._update(info, settings)

    async def grow(self) -> dict[str, Any] | None:
        """Its `info`, after making more room if we chose its size and it is filling up."""
        if (info := await self.info()) and self._reservation.is_outgrown(info):
            await self._update(info, {})
            return await self.info()
        return info

    async def fitted_for_restore(self, config: dict[str, Any], stored: int) -> dict[str, Any]:
        """A size that we chose for another account may be too large for this one."""
        if self._reservation.has_sized(config):
            return await self.fitted(config | {"max_bytes": stored + quota.SMALLEST})
        return await self.fitted(config, stored)

    def fitted(self, config: dict[str, Any], stored: int = 0) -> Awaitable[dict[str, Any]]:
        return quota.fitted(self._connection, config, self._reservation, stored)

    async def _update(self, info: dict[str, Any], settings: dict[str, Any]) -> None:
        current = info["config"]
        # Older servers cannot change max_consumers.
        asked = current | settings | {"max_consumers": current["max_consumers"]}
        if self._reservation.has_sized(current):
            if settings.get("max_bytes", -1) > 0:
                asked["description"] = ""  # The user has chosen a size.
            else:
                asked["max_bytes"] = current["max_bytes"]
        wanted = await self.fitted(asked, info["state"]["bytes"])
        if self._connection.server.version < (2, 14):
            wanted["max_consumers"] = current["max_consumers"]
        if wanted == current:
            return
        # An update replaces every setting, so it would undo one that was made while we fitted.
        if (latest := await self.info()) and latest["config"] != current:
            await self._update(latest, settings)
            return
        try:
            await self._configure("UPDATE", wanted)
        except LimitError as error:
            if asked != current:
                raise
            self._connection.problems.report_limit(error)  # The stream works as it is.

    async def _configure(self, method: str, config: dict[str, Any], ignore: int = 0) -> bool:
        try:
            answer = await self._api(method, config, ignore)
        except ApiError as error:
            if error.code != _INVALID or "duplicates window" not in str(error):
                raise
            # The server limits duplicate_window. Asked for none, it takes the longest it allows.
            answer = await self._api(method, config | {"duplicate_window": 0}, ignore)
        if answer:
            self._heed(answer["config"])
        return bool(answer)

    def _heed(self, config: dict[str, Any]) -> None:
        must_refuse = config["max_bytes"] > 0 and config["discard"] == "new"
        if must_refuse and self._connection.server.version < (2, 11):
            self._connection.pad()

    async def check_ready(self, subject: str) -> None:
        """Raises BrokerError if it is too early for a consumer. `subject` is one of the stream's.

        Before 2.9.15, a new stream can be found before it can send, and a consumer that is made
        then never delivers. A stream that answers a message, if only to refuse it, can send.
        """
        if self._connection.server.version < (2, 9, 15):
            await self._connection.request(subject, headers=REFUSED)

    def append(
        self, subject: str, data: bytes, headers: dict[str, str] | None = None
    ) -> Awaitable[int]:
        """Store a message, and give its sequence number."""
        return self._connection.store(subject, self.cipher.seal(data, subject), headers)

    def append_sealed(self, subject: str, sealed: bytes) -> Awaitable[int]:
        """The same for bytes that `get_sealed` gave."""
        return self._connection.store(subject, sealed, None)

    async def get(self, **query: object) -> Stored | None:
        """One message, from the stream's leader."""
        if not (stored := await self.get_sealed(**query)):
            return None
        return stored._replace(data=self.cipher.open(stored.data, stored.subject))

    async def get_sealed(self, **query: object) -> Stored | None:
        """The same as it is stored, which takes no key."""
        await self._connection.confirm_quorum()
        if not (found := (await self._api("MSG.GET", query, ignore=_NO_MESSAGE)).get("message")):
            return None
        data, headers = (base64.b64decode(found.get(part, "")) for part in ("data", "hdrs"))
        written = datetime.fromisoformat(found["time"]).timestamp()
        return Stored(data, found["seq"], found["subject"], written, headers)

    async def delete_message(self, sequence: int) -> None:
        await self._api("MSG.DELETE", {"seq": sequence, "no_erase": True})

    async def discard(self, sequence: int) -> bool:
        """Delete a message that another process may be deleting too. False if that was first."""
        try:
            await self.delete_message(sequence)
        except ApiError:
            if await self.get_sealed(seq=sequence):
                raise
            return False
        return True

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
        # Before 2.9.15, what a purge removes counts against the quota until the server restarts.
        if self._connection.server.version < (2, 9, 15):
            while stored := await self.get_sealed(last_by_subj=pattern):
                if not await self.discard(stored.sequence):
                    break
        await self._api("PURGE", {"filter": pattern})

    async def _api(self, method: str, body: object = None, ignore: int = 0) -> dict[str, Any]:
        ignored = (ignore,) if ignore else ()
        return await self._connection.api(f"STREAM.{method}.{self.name}", body, ignore=ignored)
