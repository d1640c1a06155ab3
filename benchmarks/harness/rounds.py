"""Measure several setups in turn, and take each one's medians."""

import time
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import uvloop

from benchmarks.harness.client import Scenario, WrongReplyError
from benchmarks.harness.load import apply_load
from benchmarks.harness.setups import START_SECONDS, Setup

WARM_UP_SECONDS = 0.5
PIECES = 4


class Figures(NamedTuple):
    calls_per_second: float
    p50_ms: float
    p99_ms: float
    cpu_us_per_call: float
    client_cpu_us_per_call: float
    cpu_us_by_role: dict[str, float]


def wait_for_answer(setup: Setup, scenario: Scenario) -> None:
    # A worker has no port to wait for: it is ready when its tool answers.
    give_up = time.monotonic() + START_SECONDS
    while True:
        try:
            uvloop.run(apply_load(setup.port, replace(scenario, connections=1, calls=1), 0))
            setup.answered += 1
            return
        except (WrongReplyError, ConnectionError):
            if time.monotonic() > give_up:
                raise
            time.sleep(0.02)


def warm_up(setup: Setup, scenario: Scenario) -> None:
    wait_for_answer(setup, scenario)
    measure(setup, replace(scenario, calls=None), WARM_UP_SECONDS)


def measure(setup: Setup, scenario: Scenario, seconds: float) -> Figures:
    timings = uvloop.run(apply_load(setup.port, scenario, seconds, setup.cpu_seconds_by_role))
    latencies = sorted(timings.latencies)
    calls = len(latencies)
    setup.answered += calls
    by_role = {role: spent / calls * 1e6 for role, spent in timings.cpu_seconds.items()}
    return Figures(
        calls_per_second=calls / timings.seconds,
        p50_ms=median(latencies) * 1e3,
        p99_ms=latencies[int(calls * 0.99)] * 1e3,
        cpu_us_per_call=sum(by_role.values()),
        client_cpu_us_per_call=timings.client_cpu_seconds / calls * 1e6,
        cpu_us_by_role=by_role,
    )


def compare(
    entrants: dict[str, tuple[Setup, Scenario]], rounds: int, seconds: float
) -> dict[str, Figures]:
    for setup, scenario in entrants.values():
        warm_up(setup, scenario)
    measured: dict[str, list[Figures]] = {name: [] for name in entrants}
    # Taking turns spreads the machine's drift over all setups alike.
    for _ in range(rounds):
        for name, (setup, scenario) in entrants.items():
            measured[name].append(measure(setup, scenario, seconds))
    return {name: _medians(each) for name, each in measured.items()}


def compare_closely(
    entrants: dict[str, tuple[Setup, Scenario]], rounds: int, seconds: float
) -> dict[str, Figures]:
    """For quick calls, each round is cut into PIECES. A shared machine drifts within seconds."""
    return compare(entrants, rounds * PIECES, seconds / PIECES)


def _medians(rounds: list[Figures]) -> Figures:
    *numbers, by_role = zip(*rounds, strict=True)
    roles = {role: median(each[role] for each in by_role) for role in by_role[0]}
    return Figures(*map(median, numbers), roles)
