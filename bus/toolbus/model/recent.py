"""A memory of bounded size."""

from collections import OrderedDict
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(OrderedDict[K, V]):
    """A mapping that drops its oldest entry when `put` takes it beyond `limit` entries.

    Write with `put`. Overriding assignment instead would make every write much slower.
    """

    __slots__ = ("_limit",)

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def put(self, key: K, value: V) -> None:
        """A key that is already there keeps its age. `move_to_end` makes it the newest."""
        self[key] = value
        if len(self) > self._limit:
            self.popitem(last=False)
