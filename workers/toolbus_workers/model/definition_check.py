"""Compares a tool as its call was checked with the tool as it is on this worker."""

from collections.abc import Mapping

from msgspec import Struct

from toolbus.model.catalog import Definition, destructive
from toolbus.model.envelopes import Link
from toolbus.model.policy import Adapted


class DefinitionCheck(Struct):
    _link: Link
    own: Definition
    """This worker's when the call arrived, which need not be the one in the catalog."""
    _queue: str
    _by_queue: Mapping[str, Definition]

    def now(self) -> Definition | None:
        """A source can change its tool, or drop it, while the call waits."""
        return self._by_queue.get(self._queue)

    @property
    def is_write(self) -> bool:
        return not (self.own.is_library or self.own.is_read_only)

    @property
    def is_pinned(self) -> bool:
        return self._link.policy.pinned or self.own.policy.pinned

    @property
    def breaks_pin(self) -> bool:
        """Whether the tool is pinned, and is not now what its caller was shown."""
        return self.is_pinned and not ((now := self.now()) and now.checksum == self._link.checksum)

    @property
    def lacking_adaptations(self) -> list[Adapted]:
        """Those with which the call was checked, and which this worker would not apply."""
        return self.own.policy.lacks(self._link.policy.adapted)

    @property
    def has_turned_destructive(self) -> bool:
        """Whether the tool says now that it destroys, and did not when the call was checked."""
        now = self.now() or self.own
        is_another = now.checksum != self._link.checksum
        return is_another and self._link.policy.destructive is None and bool(destructive(now))

    @property
    def has_turned_into_a_write(self) -> bool:
        return self.own.is_read_only and not (self.now() or self.own).is_read_only
