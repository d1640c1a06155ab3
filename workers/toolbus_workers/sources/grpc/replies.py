"""A server's messages as protobuf JSON, with whatever their `Any` fields hold."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any, cast

import msgspec
from google.protobuf import json_format, wrappers_pb2
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from toolbus.model.bounds import MAX_DEPTH, too_deep
from toolbus.model.errors import SetupError
from toolbus_workers.outbound.faults import TooLargeError, UnreadableError, UpstreamLostError
from toolbus_workers.sources.grpc.descriptors import Descriptors
from toolbus_workers.sources.grpc.json_size import SizeCheck
from toolbus_workers.sources.grpc.reflection import Reflection
from toolbus_workers.sources.grpc.well_known import ANY, map_value

SMALL = 16 * 1024
"""A longer message is converted in a thread, since that takes long enough to hold up others."""
_LOOKUP_WITHIN = 3.0
_MAX_ROUNDS = 4
_MAX_LACKING = 1000


class Replies:
    def __init__(self, descriptors: Descriptors, reflection: Reflection | None, limit: int) -> None:
        """`limit` is the most for one message, as bytes and as JSON."""
        self.descriptors, self._reflection, self._limit = descriptors, reflection, limit
        self.lacking: set[str] = set()
        """Types that the server did not describe, which are not asked for with every message."""

    async def json(self, data: bytes, kind: Descriptor, seconds: float) -> bytes:
        """Looking up types takes at most half of `seconds`. Raises UnreadableError."""
        end, rounds = asyncio.get_running_loop().time() + min(seconds / 2, _LOOKUP_WITHIN), 0
        while True:
            try:
                printer = _Printer(self.descriptors, min(SMALL, self._limit))
                json = printer.json(data, kind)
            except TooLargeError:
                printer = _Printer(self.descriptors, self._limit)
                json = await asyncio.to_thread(printer.json, data, kind)
            # A type that has been found can hold further unknown ones.
            rounds += 1
            if rounds > _MAX_ROUNDS or not await self.look_up(printer.unknown, end):
                return json

    async def look_up(self, names: set[str], end: float | None = None) -> bool:
        """Whether any of these types is known now. `end` is by the loop's clock."""
        if not (self._reflection and (names := names - self.lacking)):
            return False
        with contextlib.suppress(TimeoutError, SetupError, UpstreamLostError):
            async with asyncio.timeout_at(end):
                files = await self._reflection.files(sorted(names))
            self.descriptors.add(files)
        found = set(filter(self.descriptors.message, names))
        if len(self.lacking) < _MAX_LACKING:
            self.lacking |= names - found
        return bool(found)


class _Printer:
    """Prints one message. It stands in for a pool, of which protobuf asks only one method."""

    def __init__(self, descriptors: Descriptors, limit: int) -> None:
        self._limit = limit
        self._find: Callable[[str], Descriptor | None] = descriptors.message
        self.unknown: set[str] = set()

    def json(self, data: bytes, kind: Descriptor) -> bytes:
        if len(data) > self._limit:
            raise TooLargeError(self._limit)
        try:
            SizeCheck(data, self._find, self._limit).run(kind)
            message = GetMessageClass(kind).FromString(data)
            try:
                json = self._print(message)
            except TypeError:  # An `Any` holds an unknown type.
                self._wrap_unknown(message)
                json = self._print(message)
        except (DecodeError, RecursionError):
            raise UnreadableError(f"is no valid {kind.full_name}") from None
        except (json_format.Error, ValueError, TypeError) as error:
            raise UnreadableError(f"has no JSON form ({error!s:.300})") from None
        if len(data) > MAX_DEPTH and too_deep(json):
            raise UnreadableError(f"nests more than {MAX_DEPTH} levels deep")
        if len(encoded := msgspec.json.encode(json)) > self._limit:
            raise TooLargeError(self._limit)
        return encoded

    def FindMessageTypeByName(self, name: str) -> Descriptor:
        if name in self.unknown:
            return wrappers_pb2.BytesValue.DESCRIPTOR
        if not (found := self._find(name)):
            raise KeyError(name)
        return found

    def _print(self, message: Message) -> object:
        return json_format.MessageToDict(
            message,
            always_print_fields_with_no_presence=True,
            descriptor_pool=cast(DescriptorPool, self),
        )

    def _wrap_unknown(self, message: Any) -> None:
        """Make each unknown type a BytesValue, which prints as base64 beside its type's URL."""
        if message.DESCRIPTOR.full_name == ANY and message.ListFields():
            name = message.type_url.rpartition("/")[2]
            if name not in self.unknown and (kind := self._find(name)):
                inner = GetMessageClass(kind).FromString(message.value)
                self._wrap_unknown(inner)
            else:
                self.unknown.add(name)
                inner = wrappers_pb2.BytesValue(value=message.value)
            message.value = inner.SerializePartialToString()
            return
        for field, value in message.ListFields():
            held = map_value(field)
            if (held or field).message_type:
                for each in value.values() if held else value if field.is_repeated else [value]:
                    self._wrap_unknown(each)
