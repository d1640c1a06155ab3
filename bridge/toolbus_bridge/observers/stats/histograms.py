"""How long things took, in buckets that add up in any order."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from typing import TypeVar

from toolbus.model.codec import Record

T = TypeVar("T")
BOUNDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)
"""In seconds. Stored histograms name their buckets by position, so these must stay as they are."""
_RATIO = 2**0.25
_FINE_BOUNDS = tuple(0.0005 * _RATIO**step for step in range(112))
"""Up to 31 hours. These too are stored by position. A bucket's middle is within 9% of its ends."""


class Histogram(Record):
    """In the buckets that metrics have."""

    buckets: dict[int, int] = {}
    seconds: float = 0.0

    def observe(self, seconds: float) -> None:
        bucket = bisect_left(BOUNDS, seconds)
        self.buckets[bucket] = self.buckets.get(bucket, 0) + 1
        self.seconds += seconds

    def add(self, other: "Histogram") -> None:
        add_counts(self.buckets, other.buckets)
        self.seconds += other.seconds

    @property
    def counts(self) -> list[int]:
        """For each bound, and last for what exceeds them all."""
        return [self.buckets.get(bucket, 0) for bucket in range(len(BOUNDS) + 1)]

    @property
    def count(self) -> int:
        return sum(self.buckets.values())

    @property
    def mean(self) -> float | None:
        return self.seconds / self.count if self.buckets else None


class Durations(Histogram):
    """With the detail that percentiles need. An older bridge drops that from what it rewrites."""

    fine: dict[int, int] = {}
    least: float = 0.0
    most: float = 0.0
    """Both are of what `fine` counts."""

    def observe(self, seconds: float) -> None:
        Histogram.observe(self, seconds)
        if seconds < self.least or not self.fine:
            self.least = seconds
        if seconds > self.most:
            self.most = seconds
        bucket = bisect_left(_FINE_BOUNDS, seconds)
        self.fine[bucket] = self.fine.get(bucket, 0) + 1

    def add(self, other: Histogram) -> None:
        Histogram.add(self, other)
        if isinstance(other, Durations) and other.fine:
            self.least = min(self.least, other.least) if self.fine else other.least
            self.most = max(self.most, other.most)
            add_counts(self.fine, other.fine)

    @property
    def is_rough(self) -> bool:
        """Some were counted without detail, so a percentile is known only by its wide bucket."""
        return sum(self.fine.values()) < self.count

    @property
    def slowest(self) -> float | None:
        return self.most if self.fine and not self.is_rough else None

    def percentile(self, share: float) -> float | None:
        """By nearest rank. Even a rough one lies between the fastest and the slowest."""
        if not (count := self.count):
            return None
        rank = max(1, math.ceil(round(share * count, 6)))
        if self.is_rough:
            # The bucket holds a real duration, and the mean lies among the real ones. So does
            # any point between those two, such as the bucket's nearest to the mean.
            bucket, edges = _bucket_of(rank, self.buckets.items()), (0.0, *BOUNDS, math.inf)
            return min(max(self.seconds / count, edges[bucket]), edges[bucket + 1])
        if rank in (1, count):
            return self.most if rank == count else self.least
        middle: float = _FINE_BOUNDS[0] * _RATIO ** (_bucket_of(rank, self.fine.items()) - 0.5)
        return min(max(middle, self.least), self.most)


def _bucket_of(rank: int, buckets: Iterable[tuple[int, int]]) -> int:
    for bucket, count in sorted(buckets):
        if (rank := rank - count) <= 0:
            return bucket
    raise ValueError("the rank exceeds the count")


def add_counts(ours: dict[T, int], theirs: dict[T, int]) -> None:
    for key, count in theirs.items():
        ours[key] = ours.get(key, 0) + count
