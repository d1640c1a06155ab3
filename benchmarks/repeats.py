"""What it costs a quick write that its repeat would be recognised."""

from dataclasses import replace

from benchmarks.harness.rounds import compare_closely
from benchmarks.harness.setups import running
from benchmarks.harness.table import FIGURES, cells, print_head, print_row
from benchmarks.speed import NOT_IDEMPOTENT

OFF = "[tools.echo_once]\nrepeat_window = 0\n"


def report(rounds: int, seconds: float) -> None:
    print_head(["Connections", "Recognition"], ["Calls/s", "To off", *FIGURES])
    with running("bus", OFF) as off, running("bus") as on:
        for connections in (NOT_IDEMPOTENT.connections, 1):
            scenario = replace(NOT_IDEMPOTENT, connections=connections)
            results = compare_closely(
                {"off": (off, scenario), "on": (on, scenario)}, rounds, seconds
            )
            for name, figures in results.items():
                print_row(str(connections), name, *cells(figures, results["off"]))
