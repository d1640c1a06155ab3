"""Percentiles of random durations, after merging and storing as bridges do."""

import math
import random

import msgspec
import pytest

from toolbus_bridge.observers.stats.histograms import Durations, Histogram

SHARES = (0.5, 0.95, 0.99)


def random_calls(rng):
    scale, spread = 10 ** rng.uniform(-3, 3), rng.choice([0, 0.02, 0.5, 1.0])
    count = rng.choice([1, 2, 7, 20, 100, 1000])
    calls = [scale * rng.lognormvariate(0, spread) for _ in range(count)]
    return [min(max(each, 0.0005), 86400) for each in calls + [scale * 40] * rng.choice([0, 0, 3])]


def stored(durations, by=Durations):
    """`by` a Histogram, it is rewritten as an older bridge does, which knows no other fields."""
    rewritten = msgspec.json.decode(msgspec.json.encode(durations), type=by)
    return msgspec.json.decode(msgspec.json.encode(rewritten), type=Durations)


def merged(rng, calls, older_at=None):
    parts = [Durations() for _ in range(rng.randint(1, 6))]
    for each in calls:
        rng.choice(parts).observe(each)
    total = Durations()
    for at, part in enumerate(sorted(parts, key=lambda each: not each.count)):
        total.add(part)
        total = stored(total, Histogram if at == older_at else Durations)
    return total


@pytest.mark.parametrize("seed", range(5))
def test_a_percentile_is_near_the_true_one_and_among_the_calls(seed):
    rng = random.Random(seed)
    for _ in range(200):
        calls = sorted(random_calls(rng))
        total = merged(rng, calls)
        found = [total.percentile(share) for share in SHARES]
        assert calls[0] <= found[0] <= found[1] <= found[2] <= calls[-1] == total.slowest
        true = [calls[math.ceil(round(share * len(calls), 6)) - 1] for share in SHARES]
        assert found == pytest.approx(true, rel=0.091)
        assert not total.is_rough


@pytest.mark.parametrize("seed", range(5))
def test_one_that_an_older_bridge_has_stored_is_rough_but_still_among_the_calls(seed):
    rng = random.Random(seed)
    for _ in range(200):
        calls = sorted(random_calls(rng))
        total = merged(rng, calls, older_at=0)
        found = [total.percentile(share) for share in SHARES]
        assert calls[0] * (1 - 1e-9) <= found[0] <= found[1] <= found[2] <= calls[-1] * (1 + 1e-9)
        assert (total.is_rough, total.slowest, total.count) == (True, None, len(calls))


def test_there_is_no_percentile_of_nothing():
    assert (Durations().percentile(0.95), Durations().slowest) == (None, None)
