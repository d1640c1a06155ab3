"""Whether more workers serve a slow tool that much faster."""

import time
from collections.abc import Iterator

import httpx2

from benchmarks.harness.client import Scenario
from benchmarks.harness.rounds import compare
from benchmarks.harness.setups import PROGRAMS, START_SECONDS, Setup, running
from benchmarks.harness.targets import Row

# One bus holds all sizes, so that they can take turns: each tool is on that many of its workers.
TOOLS = {f"slow_on_{count}": count for count in (8, 4, 2, 1)}
SLOTS = 4
TARGET = 0.9


def _start_workers(bus: Setup) -> None:
    for place in range(max(TOOLS.values())):
        bus.variables["SLOW_TOOLS"] = " ".join(name for name in TOOLS if place < TOOLS[name])
        bus.start_worker(PROGRAMS / "slow_tools.py", "--slots-per-tool", SLOTS)
    give_up = time.monotonic() + START_SECONDS
    with httpx2.Client(base_url=f"http://127.0.0.1:{bus.port}", trust_env=False) as http:
        while time.monotonic() < give_up:
            if (response := http.get("/admin/versions", timeout=START_SECONDS)).is_success:
                counts = [each["workers"] for each in response.json()["versions"]]
                if sorted(counts) == sorted(TOOLS.values()):
                    return
            time.sleep(0.2)
    raise TimeoutError(f"The workers did not all start in {START_SECONDS} s.")


def linearity(rounds: int, seconds: float) -> Iterator[Row]:
    with running("bridge") as bus:
        _start_workers(bus)
        entrants = {str(count): (bus, Scenario(tool, tool)) for tool, count in TOOLS.items()}
        # Working off the queue at the end of a round takes about as long again.
        sides = compare(entrants, rounds, seconds / 2)
    *several, one = TOOLS.values()
    alone = sides[str(one)].calls_per_second
    shares = {count: sides[str(count)].calls_per_second / (count * alone) for count in several}
    yield Row(
        f"A 100 ms tool, 1 to {max(several)} workers of {SLOTS} slots",
        f"at least {TARGET:.0%} of linear",
        ", ".join(f"{share:.1%} on {count}" for count, share in shares.items()),
        min(shares.values()) >= TARGET,
        sides,
    )
