"""What is kept of a stream's messages."""

import contextlib
from collections.abc import Awaitable, Callable, Collection
from typing import Any

import msgspec

from toolbus.telemetry.masking import masked
from toolbus_workers.outbound.faults import UnreadableError

MAX_MESSAGES = 1000
_MAX_QUOTED = 350


class Transcript:
    """The first messages, as many as a result has room for, and the last one."""

    def __init__(self, as_json: Callable[[bytes], Awaitable[bytes]], limit: int) -> None:
        self._as_json, self._limit, self._room = as_json, limit, limit
        self._latest = b""
        self.messages: list[msgspec.Raw] = []
        self.count = 0
        self.full_because = ""

    async def add(self, data: bytes) -> None:
        """Raises UnreadableError for the first such message. Later ones are only counted."""
        self.count, self._latest = self.count + 1, data
        if self.full_because:
            return
        if len(self.messages) == MAX_MESSAGES:
            self.full_because = f"a result has at most {MAX_MESSAGES}"
            return
        try:
            json = await self._as_json(data)
        except UnreadableError as error:
            self.full_because = f"the next message could not be taken: {error}"
            raise
        if len(json) > self._room:
            self.full_because = f"more would be over the limit of {self._limit / 2**20:.3g} MiB"
        else:
            self._room -= len(json) + 1
            self.messages.append(msgspec.Raw(json))

    async def with_last(self) -> dict[str, Any]:
        """The last message often holds the outcome, so earlier ones make room for it."""
        if self.count == len(self.messages):
            return {"messages": self.messages}
        last = {}
        if json := await self._last():
            while self.messages and len(json) > self._room:
                self._room += len(self.messages.pop()) + 1
            last["last"] = msgspec.Raw(json)
        left_out = self.count - len(self.messages) - len(last)
        return {"leftOut": left_out, **last, "messages": self.messages}

    async def summary(self, sensitive: Collection[str]) -> str:
        """How far the stream came, for the reason of a failure, which is short and is logged."""
        said = f"after {self.count} of its messages"
        if len(self._latest) <= _MAX_QUOTED and (json := await self._last()):
            last = msgspec.json.encode(masked(msgspec.json.decode(json), sensitive)).decode()
            said += f", the last being {last[:_MAX_QUOTED]}"
        return said

    async def _last(self) -> bytes | None:
        with contextlib.suppress(UnreadableError):
            return await self._as_json(self._latest)
        return None
