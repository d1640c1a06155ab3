"""Whether a call costs the bus more with more connections, more calls or a larger payload."""

from collections.abc import Iterator

from benchmarks.harness.client import Scenario
from benchmarks.harness.rounds import compare
from benchmarks.harness.setups import Setup, running
from benchmarks.harness.targets import Row

FLAT = 1.2
"""The largest ratio of costs that counts as flat."""


def _flat(
    bus: Setup, case: str, large: Scenario, small: Scenario, rounds: int, seconds: float
) -> Row:
    sides = compare({each.name: (bus, each) for each in (large, small)}, rounds, seconds)
    more, less = (sides[each.name].cpu_us_per_call / each.text_bytes for each in (large, small))
    unit = "call" if large.text_bytes == small.text_bytes else "byte"
    target = f"no errors, at most {FLAT:g}× the CPU per {unit}"
    return Row(case, target, f"{more / less:.2f}×", more / less <= FLAT, sides)


def flatness(rounds: int, seconds: float) -> Iterator[Row]:
    calls = max(round(500 * seconds), Scenario.connections)
    cases = {
        "1,000 connections": [
            Scenario(f"{count:,}", connections=count) for count in (1000, Scenario.connections)
        ],
        "Ten times the calls": [
            Scenario(f"{count:,}", calls=count) for count in (10 * calls, calls)
        ],
        "Ten times the payload": [
            Scenario(f"{size} kB", text_bytes=size * 1000) for size in (100, 10)
        ],
    }
    with running("bus") as bus:
        for case, (large, small) in cases.items():
            yield _flat(bus, case, large, small, rounds, seconds)
