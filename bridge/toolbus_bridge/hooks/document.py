"""A JSON object that is parsed only if a hook reads it, and which that hook may change in place."""

from typing import Any, SupportsBytes

import msgspec


class Document:
    __slots__ = ("_fields", "json")

    def __init__(self, json: SupportsBytes) -> None:
        self.json = json
        """It may be sealed."""
        self._fields: dict[str, Any] | None = None

    @property
    def fields(self) -> dict[str, Any]:
        if self._fields is None:
            self._fields = msgspec.json.decode(bytes(self.json))
        return self._fields

    def settled(self) -> SupportsBytes:
        """Its JSON as it stands. Nothing that a hook does later can change what this gives."""
        fields, self._fields = self._fields, None
        if fields is None or (json := msgspec.json.encode(fields)) == bytes(self.json):
            return self.json
        return json


def differ(one: SupportsBytes, other: SupportsBytes) -> bool:
    """Unlike `!=` on the values, this tells 1 from true. Spacing and the order of keys are free."""
    if one is other or bytes(one) == bytes(other):
        return False
    return _in_order(one) != _in_order(other)


def _in_order(json: SupportsBytes) -> bytes:
    return msgspec.json.encode(msgspec.json.decode(bytes(json)), order="sorted")
