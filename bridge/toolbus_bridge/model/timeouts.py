"""A client's timeout, which it never states, as told by when its requests leave."""

import math

SHORTEST = 1.0
"""A request that is over sooner than this says nothing."""
_MEMORY = 600.0
"""While a guess works nobody leaves, so it has to be forgotten before it can be tested again."""
_STAY_MEMORY = 60.0
_ENOUGH = 3
_SPREAD = 1.0
"""Requests that leave within this time may all have been stopped by one person, or one crash."""


def _is_longer(seconds: float, than: float) -> bool:
    """By more than a timer and a network would explain."""
    return seconds > than * 1.05 + 0.1


class ClientTimeout:
    """Only a timer makes one request after another leave at the same age."""

    def __init__(self) -> None:
        self._seconds = self._known_until = 0.0
        self._age = self._first_left = self._last_left = 0.0
        self._in_a_row = 0
        self._longest_stay = self._stayed_at = 0.0

    def seconds(self, now: float) -> float:
        return self._seconds if now < self._known_until else math.inf

    def note_left(self, age: float, now: float) -> None:
        if _is_longer(self._stay(now), age):
            return
        if _is_longer(age, self._age) or _is_longer(self._age, age) or self._is_stale(now):
            self._age, self._first_left, self._in_a_row = age, now, 0
        self._in_a_row, self._last_left = self._in_a_row + 1, now
        if self._in_a_row >= _ENOUGH and now > self._first_left + _SPREAD:
            self._seconds, self._known_until = self._age, now + _MEMORY

    def note_stayed(self, age: float, now: float) -> None:
        """Clients can share a name, and then the most patient one counts."""
        if age > self._stay(now):
            self._longest_stay, self._stayed_at = age, now
        if _is_longer(age, self._seconds):
            self._known_until = 0.0

    def _is_stale(self, now: float) -> bool:
        return now > self._last_left + _MEMORY

    def _stay(self, now: float) -> float:
        return self._longest_stay if now < self._stayed_at + _STAY_MEMORY else 0.0
