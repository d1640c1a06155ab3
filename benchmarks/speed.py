"""The bus beside the SDK's own server called directly."""

from collections.abc import Iterator

from benchmarks.harness.client import LEGACY, MODERN, Scenario
from benchmarks.harness.rounds import Figures, compare_closely
from benchmarks.harness.setups import running
from benchmarks.harness.targets import Row

READ_ONLY = Scenario(f"Read-only, {MODERN} client")
OLDER_CLIENT = Scenario(f"Read-only, {LEGACY} client", protocol=LEGACY)
NOT_IDEMPOTENT = Scenario("Not idempotent", tool="echo_once")


def _faster(case: str, target: float, sides: dict[str, Figures]) -> Row:
    bus, baseline = sides.values()
    ratio = bus.calls_per_second / baseline.calls_per_second
    wanted = f"at least {target:g}× the calls/s"
    return Row(case, wanted, f"{ratio:.2f}×", ratio >= target, sides, is_charted=True)


def untraced(rounds: int, seconds: float) -> Iterator[Row]:
    with running("direct") as direct, running("bus") as bus:
        for scenario, target in {READ_ONLY: 2, OLDER_CLIENT: 2, NOT_IDEMPOTENT: 1.5}.items():
            entrants = {"bus": (bus, scenario), "direct": (direct, scenario)}
            yield _faster(scenario.name, target, compare_closely(entrants, rounds, seconds))


def one_connection(rounds: int, seconds: float) -> Iterator[Row]:
    alone, target = Scenario("One connection", connections=1), 1.5
    with running("direct") as direct, running("bus") as bus:
        sides = compare_closely({"bus": (bus, alone), "direct": (direct, alone)}, rounds, seconds)
    ours, theirs = (each.p50_ms for each in sides.values())
    measured = f"{ours / theirs:.2f}× ({ours:.2f} / {theirs:.2f} ms)"
    wanted = f"at most {target:g}× the median latency"
    yield Row(alone.name, wanted, measured, ours / theirs <= target, sides)
