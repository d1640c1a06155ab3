"""Tells from a message's bytes that its JSON would be too long, before either is built.

Two bytes can stand for a message whose every field is then printed with its default.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from google.protobuf import empty_pb2
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import DecodeError

from toolbus_workers.outbound.faults import TooLargeError
from toolbus_workers.sources.grpc.well_known import ANY, map_value, own_form

_VARINT, _SIZED, _GROUP, _GROUP_END = 0, 2, 3, 4
_FIXED_WIDTHS = {1: 8, 5: 4}


class _Cost(NamedTuple):
    """The least JSON that a field adds each time that it occurs."""

    fixed: int = 0
    per_byte: float = 0
    holds: Descriptor | None = None


_UNKNOWN = _Cost()


class SizeCheck:
    """It counts too little rather than too much, so the JSON must still be measured."""

    def __init__(self, data: bytes, find: Callable[[str], Descriptor | None], limit: int) -> None:
        self._data, self._find, self._limit = data, find, limit
        self._size = 0.0

    def run(self, kind: Descriptor) -> None:
        """Raises TooLargeError, DecodeError or RecursionError."""
        self._message(kind, 0, len(self._data))

    def _message(self, kind: Descriptor, at: int, end: int) -> int:
        costs, is_any = _costs(kind), kind.full_name == ANY
        url, packed = b"", (0, 0)
        while at < end:
            tag, at = self._varint(at)
            number, wire_type = tag >> 3, tag & 7
            cost = costs.get(number, _UNKNOWN)
            self._count(cost.fixed)
            if wire_type == _VARINT:
                _, at = self._varint(at)
            elif wire_type == _GROUP:
                at = self._message(cost.holds or empty_pb2.Empty.DESCRIPTOR, at, end)
            elif wire_type == _GROUP_END:
                break
            elif wire_type != _SIZED:
                at += _FIXED_WIDTHS.get(wire_type, 0)
            else:
                length, start = self._varint(at)
                at = start + length
                if is_any and number == 1:
                    url = self._data[start:at]
                elif is_any and number == 2:
                    packed = start, at
                elif not cost.holds:
                    self._count(cost.per_byte * length)
                elif length:
                    self._message(cost.holds, start, at)
        if url and (held := self._find(url.decode(errors="replace").rpartition("/")[2])):
            self._count(_defaults(held))
            self._message(held, *packed)
        return at

    def _count(self, size: float) -> None:
        self._size += size
        if self._size > self._limit:
            raise TooLargeError(self._limit)

    def _varint(self, at: int) -> tuple[int, int]:
        value = 0
        for index, byte in enumerate(self._data[at : at + 10]):
            value |= (byte & 127) << 7 * index
            if byte < 128:
                return value, at + index + 1
        raise DecodeError


@lru_cache(maxsize=1024)
def _costs(kind: Descriptor) -> dict[int, _Cost]:
    if kind.GetOptions().map_entry:
        # The map has counted its value's defaults, which are printed even if the value is absent.
        return {each.number: _Cost(0, _per_byte(each), each.message_type) for each in kind.fields}
    costs = {}
    for field in kind.fields:
        name = len(field.json_name) + 3 if field.has_presence and not own_form(kind) else 0
        value = _defaults((map_value(field) or field).message_type)
        fixed = name + value + 2 * field.is_repeated
        costs[field.number] = _Cost(fixed, _per_byte(field), field.message_type)
    return costs


def _per_byte(field: Field) -> float:
    if field.enum_type:
        return min(len(each.name) for each in field.enum_type.values)
    # In a packed list, the ten bytes of a -1 are printed as three.
    return 1 if field.type in (Field.TYPE_STRING, Field.TYPE_BYTES, Field.TYPE_BOOL) else 0.3


@lru_cache(maxsize=1024)
def _defaults(kind: Descriptor | None) -> int:
    """What is printed of a message that is empty."""
    if kind is None or own_form(kind):
        return 0
    return sum(len(each.json_name) + 5 for each in kind.fields if not each.has_presence)
