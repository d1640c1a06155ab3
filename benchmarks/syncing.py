"""What it costs when the broker syncs each write to its disk. Set TMPDIR to choose the disk."""

import os
import tempfile
import time
from contextlib import ExitStack
from statistics import median

from benchmarks.harness.client import Scenario
from benchmarks.harness.rounds import compare
from benchmarks.harness.setups import PROGRAMS, Setup, running
from benchmarks.harness.table import FIGURES, cells, print_head, print_row

INTERVALS = ("2m", "always")
"""NATS's default, and ours."""
SCENARIOS = [
    Scenario(f"{kind}, {connections} at once", tool=tool, connections=connections)
    for kind, tool in (("Read", "echo"), ("Write", "echo_once"))
    for connections in (1, Scenario.connections)
]


def start_bus(stack: ExitStack, interval: str) -> Setup:
    setup = stack.enter_context(running("nothing"))
    (setup.folder / "nats.conf").write_text(f"jetstream {{ sync_interval: {interval} }}\n")
    setup.start_broker("nats-server-current", "--config", "nats.conf")
    setup.start_bridge()
    setup.start_worker(PROGRAMS / "echo_tools.py")
    return setup


def sync_ms() -> float:
    """The ratios depend on this, and mean nothing on a disk that ignores a sync."""
    seconds = []
    with tempfile.TemporaryFile(buffering=0) as file:
        for _ in range(100):
            began = time.perf_counter()
            file.write(b"x" * 512)
            os.fsync(file.fileno())
            seconds.append(time.perf_counter() - began)
    return median(seconds) * 1e3


def report(rounds: int, seconds: float) -> None:
    print(f"\nOn nats-server-current, in {tempfile.gettempdir()}: a sync takes {sync_ms():.2f} ms.")
    print_head(["Calls", "`sync_interval`"], ["Calls/s", "To 2m", *FIGURES])
    with ExitStack() as stack:
        buses = {interval: start_bus(stack, interval) for interval in INTERVALS}
        for scenario in SCENARIOS:
            results = compare(
                {name: (bus, scenario) for name, bus in buses.items()}, rounds, seconds
            )
            for interval, figures in results.items():
                print_row(scenario.name, interval, *cells(figures, results[INTERVALS[0]]))
