"""What the bus takes up: memory when idle and after many calls, time to start, and packages."""

import time
from collections.abc import Iterator
from importlib.metadata import requires
from statistics import median

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.harness.client import Scenario
from benchmarks.harness.rounds import measure, wait_for_answer
from benchmarks.harness.setups import PROGRAMS, Setup, running
from benchmarks.harness.targets import Row

ECHO = Scenario("Echo")
OURS = ("bridge", "worker")
"""The broker's memory is shown too, but not judged."""
IDLE_SECONDS = 2


def _megabytes(bus: Setup) -> dict[str, float]:
    return {role: bus.megabytes(role) for role in (*OURS, "broker")}


def idle_memory(rounds: int, seconds: float) -> Iterator[Row]:
    with running("bus") as bus:
        wait_for_answer(bus, ECHO)
        time.sleep(IDLE_SECONDS)
        sizes = _megabytes(bus)
    measured = ", ".join(f"{role} {size:.1f}" for role, size in sizes.items())
    is_met = all(sizes[role] < 80 for role in OURS)
    yield Row("Idle memory", "bridge and worker under 80 MB each", f"{measured} MB", is_met)


def growth(rounds: int, seconds: float, calls: int = 1_000_000) -> Iterator[Row]:
    with running("bus") as bus:
        wait_for_answer(bus, ECHO)
        measure(bus, Scenario("Warm-up", calls=calls // 20), seconds)
        before = _megabytes(bus)
        figures = measure(bus, Scenario("Echo", calls=calls), seconds)
        after = _megabytes(bus)
    yield Row(
        f"Memory over {calls:,} calls",
        # Keeping one pointer for each of a million calls would take about twice that.
        "bridge and worker grow by at most 5%",
        ", ".join(f"{role} {before[role]:.1f} to {after[role]:.1f}" for role in after) + " MB",
        all(after[role] <= 1.05 * before[role] for role in OURS),
        {"bus": figures},
    )


def _seconds_to_first_answer() -> float:
    with running("nothing") as dev:
        began = time.perf_counter()
        dev.start_dev(PROGRAMS / "echo_tools.py")
        wait_for_answer(dev, ECHO)
        return time.perf_counter() - began


def start(rounds: int, seconds: float) -> Iterator[Row]:
    took = median(_seconds_to_first_answer() for _ in range(rounds))
    yield Row("`toolbus dev`, until its tool answers", "at most 2 s", f"{took:.2f} s", took <= 2)


def installed_with(name: str) -> set[str]:
    """The packages that installing `name` with no extras brings to this platform, and itself."""
    seen: set[tuple[str, str]] = set()
    waiting = {(name, "")}
    while waiting:
        package, extra = entry = waiting.pop()
        seen.add(entry)
        for needed in map(Requirement, requires(package) or []):
            if needed.marker is None or needed.marker.evaluate({"extra": extra}):
                waiting |= {(canonicalize_name(needed.name), each) for each in ("", *needed.extras)}
        waiting -= seen
    return {package for package, _ in seen}


def packages(rounds: int, seconds: float) -> Iterator[Row]:
    count = len(installed_with("toolbus"))
    yield Row("Packages in the base install", "under 60", f"{count}, with toolbus", count < 60)
