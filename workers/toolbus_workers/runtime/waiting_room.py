"""Calls that have reached a worker whose slots are all taken, as relayed ones can.

They say nothing to their bridges, which therefore treat them as queued: `max_wait` applies.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from toolbus.model.envelopes import Call
from toolbus.stores.queues.pulling import Delivery, Puller


class Arrival(NamedTuple):
    queue: str
    puller: Puller
    """Whose slot it takes."""
    call: Call
    delivery: Delivery


class WaitingRoom:
    def __init__(self, start: Callable[[Arrival], None]) -> None:
        self._start = start
        self._slots: dict[str, int] = {}
        self._running = Counter[str]()
        self._waiting: dict[str, dict[str, Arrival]] = {}
        """By queue, and then by the call's key, the oldest first."""

    def open(self, queue: str, slots: int) -> None:
        self._slots[queue] = slots

    def close(self, queue: str) -> None:
        """The broker delivers the calls that waited here again."""
        del self._slots[queue]
        self._waiting.pop(queue, None)

    def is_full(self, queue: str) -> bool:
        """Whether a call would have to wait for a slot."""
        return queue in self._slots and self._running[queue] >= self._slots[queue]

    def keep(self, arrival: Arrival) -> None:
        waiting = self._waiting.setdefault(arrival.queue, {})
        if earlier := waiting.get(arrival.call.key):
            earlier.puller.release()
        waiting[arrival.call.key] = arrival

    def note_start(self, queue: str) -> None:
        self._running[queue] += 1

    def note_end(self, queue: str) -> None:
        self._running[queue] -= 1
        waiting = self._waiting.get(queue)
        while waiting and self._running[queue] < self._slots[queue]:
            self._start(waiting.pop(next(iter(waiting))))

    def let_through(self, key: str) -> None:
        for waiting in self._waiting.values():
            if arrival := waiting.pop(key, None):
                self._start(arrival)

    def keep_alive(self) -> None:
        for arrival in [each for waiting in self._waiting.values() for each in waiting.values()]:
            arrival.delivery.keep()
