"""A worker's share of a queue, which it gets without knowing of any other worker.

The broker deals calls to the open pulls in turn, whatever their size. So a worker of weight 3 keeps
three pulls open, each with slots of its own, and takes three times the calls whether its turns or
its slots run out first. A fraction is one more pull, which is open for that part of the turns.
"""

from toolbus.broker.connection import Connection
from toolbus.stores.queues.pulling import Puller
from toolbus.stores.queues.queue import Queue

_SPARE_TURNS = 4
"""Turns come unevenly, so even a puller with one slot must be able to save up a few."""


class _PartTimePuller(Puller):
    """Earns a part of a turn for each call that the worker's other pullers take."""

    def __init__(
        self, connection: Connection, queues: Queue, queue: str, slots: int, part: float
    ) -> None:
        own_slots = max(1, round(slots * part))
        super().__init__(connection, queues, queue, own_slots)
        self.after_call = self._spend
        self._part = part
        self._others: list[Puller] = []
        self._turns = 0.0
        self._most_turns = own_slots + _SPARE_TURNS

    def assist(self, others: list[Puller]) -> None:
        self._others = others
        for other in others:
            other.after_call = self._earn

    def _earn(self) -> None:
        self._turns = min(self._turns + self._part / len(self._others), self._most_turns)
        self._reconsider()

    def _spend(self) -> None:
        self._turns = max(self._turns - 1, 0)

    def _wanted(self) -> int:
        if any(other.free > 0 for other in self._others):
            return min(self.free, int(self._turns))
        # No call may wait while this worker has a free slot.
        return self.free


def weighted_pullers(
    connection: Connection, queues: Queue, queue: str, slots: int, weight: float
) -> list[Puller]:
    """`weight` is at least 1: with less than one open pull, calls would wait for a free worker."""
    whole, part = divmod(weight, 1)
    pullers = [Puller(connection, queues, queue, slots) for _ in range(int(whole))]
    if not part:
        return pullers
    extra = _PartTimePuller(connection, queues, queue, slots, part)
    extra.assist(pullers)
    return [*pullers, extra]
