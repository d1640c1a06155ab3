"""Records that all bridges add to: one for each minute, hour or day, under keys that are reused."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from toolbus.broker.bucket import Bucket
from toolbus.broker.stream import Stored
from toolbus.model import compression
from toolbus.model.codec import Codec, FormatError, NewerFormatError, Record
from toolbus.model.compression import CompressedCodec

log = logging.getLogger(__name__)
T = TypeVar("T")


class _Stamped(Record):
    start: int
    content: msgspec.Raw


_stamped: Codec[_Stamped] = CompressedCodec(_Stamped)


@dataclass
class PeriodRecords(Generic[T]):
    """Methods raise BrokerError."""

    _bucket: Bucket
    _name: str
    _kind: type[T]
    seconds: int
    kept: int

    def start_of(self, moment: float) -> int:
        return int(moment - moment % self.seconds)

    def starts(self, since: float, until: float) -> range:
        return range(self.start_of(since), self.start_of(until) + 1, self.seconds)

    async def read(self, start: int) -> T:
        return self._content(await self._bucket.get_latest(self._key(start)), start) or self._kind()

    async def change(self, start: int, apply: Callable[[T], None]) -> None:
        """`apply` may run again on what it has changed, if a write was not confirmed."""
        key = self._key(start)
        while True:
            stored = await self._bucket.get_latest(key)
            if (content := self._content(stored, start)) is None:
                return
            apply(content)
            data = compression.encode({"start": start, "content": content})
            if await self._bucket.swap(key, data, stored.sequence if stored else 0):
                return

    def _key(self, start: int) -> str:
        return f"{self._name}.{start // self.seconds % self.kept}"

    def _content(self, stored: Stored | None, start: int) -> T | None:
        """None if the key holds a later time, or a later release's record."""
        try:
            if stored and (stamped := _stamped.decode(stored.data)).start >= start:
                is_it = stamped.start == start
                return msgspec.json.decode(stamped.content, type=self._kind) if is_it else None
        except NewerFormatError:
            return None
        except (FormatError, msgspec.ValidationError) as error:
            log.warning("Ignored %s in the history: %s.", self._key(start), error)
        return self._kind()
