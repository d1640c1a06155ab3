"""What it costs to sync each write, and to keep three replicas. Set TMPDIR to choose the disk."""

from contextlib import ExitStack

from benchmarks.harness.brokers import DEFAULT, DURABLE, bus_on, describe_disk
from benchmarks.harness.client import Scenario
from benchmarks.harness.rounds import compare_closely
from benchmarks.harness.table import FIGURES, cells, print_head, print_row

SCENARIOS = [
    Scenario(f"{kind}, {connections} at once", tool=tool, connections=connections)
    for kind, tool in (("Read", "echo"), ("Write", "echo_once"))
    for connections in (1, Scenario.connections)
]


def report(rounds: int, seconds: float) -> None:
    print(f"\nOn {DEFAULT.program}. {describe_disk()}")
    print_head(["Calls", "Brokers"], ["Calls/s", "To one broker", *FIGURES, "Of that, brokers"])
    with ExitStack() as stack:
        buses = {each.name: stack.enter_context(bus_on(each)) for each in (DEFAULT, *DURABLE)}
        for scenario in SCENARIOS:
            results = compare_closely(
                {name: (bus, scenario) for name, bus in buses.items()}, rounds, seconds
            )
            for name, figures in results.items():
                brokers = f"{figures.cpu_us_by_role['broker']:,.0f}"
                print_row(scenario.name, name, *cells(figures, results[DEFAULT.name]), brokers)
    print("\nEach node has confirmed how it syncs, and on how many nodes each stream and queue is.")
