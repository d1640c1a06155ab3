"""Run the benchmarks, or only the PARTS named, and print their figures as Markdown.

The parts from `untraced` to `million` are the rows of the table of targets. `speed` is all of them
but `million`, which alone takes about as long as the others together.
"""

import os
import platform
import resource
import signal
import subprocess
from functools import partial
from importlib.metadata import version
from pathlib import Path

import click

from benchmarks import (
    broker_limits,
    catalog,
    compression,
    durability,
    fairness,
    footprint,
    large_calls,
    mounts,
    neighbours,
    overload,
    preloading,
    repeats,
    rest_api,
    safeguards,
    scale,
    search,
    slow_link,
    speed,
    traced,
    workers,
)
from benchmarks.harness import chart
from benchmarks.harness.client import Scenario
from benchmarks.harness.rounds import PIECES
from benchmarks.harness.targets import print_targets

OPEN_FILES = 10_240
TARGETS = {
    "untraced": [speed.untraced],
    "traced": [traced.traced],
    "mounted": [mounts.mounted],
    "rest": [rest_api.get],
    "latency": [speed.one_connection],
    "workers": [workers.linearity],
    "scale": [scale.flatness],
    "footprint": [footprint.idle_memory, footprint.start, footprint.packages],
    "million": [footprint.growth],
}
REPORTS = {
    "large-calls": large_calls.report,
    "neighbours": neighbours.report,
    "fairness": fairness.report,
    "fairness-cost": fairness.report_cost,
    "shares": fairness.report_shares,
    "overload": overload.report,
    "repeats": repeats.report,
    "safeguards": safeguards.report,
    "slow-link": slow_link.report,
    "durability": durability.report,
    "broker-limits": broker_limits.report,
    "preloading": preloading.report,
    "search": search.report,
    "catalog": catalog.report,
    "catalog-on-current": partial(catalog.report, broker="nats-server-current"),
    "compression": compression.report,
}


def print_heading(rounds: int, seconds: float) -> None:
    broker = subprocess.check_output(["nats-server", "--version"], text=True).split()[-1]
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, mcp {version('mcp')}, nats-server {broker}.\n"
        f"Medians of {rounds} rounds of {seconds:g} s, {Scenario.connections} connections unless "
        "stated. CPU counts every server process, not the client.\n"
        f"The parts that compare quick calls closely cut each round into {PIECES}."
    )


def allow_many_connections() -> None:
    """Shells often allow 256 or 1,024 open files. The servers inherit the new limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < OPEN_FILES:
        wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def report_targets(parts: set[str], rounds: int, seconds: float, picture: Path | None) -> None:
    measures = [each for part in TARGETS if part in parts for each in TARGETS[part]]
    rows = print_targets(row for measure in measures for row in measure(rounds, seconds))
    if picture and parts >= {"untraced", "traced", "mounted", "rest"}:
        caption = (
            f"{Scenario.connections} connections, all on {os.cpu_count()} cores; "
            f"medians of {rounds * PIECES} rounds of {seconds / PIECES:g} s"
        )
        picture.write_text(chart.draw([row for row in rows if row.is_charted], caption), "utf-8")
        print(f"\nThe chart is in {picture}.")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(["speed", *TARGETS, *REPORTS]))
@click.option("--rounds", type=click.IntRange(1, 25), default=5, help="Rounds per row.")
@click.option("--seconds", type=click.FloatRange(0.1, 60), default=3, help="Length of a round.")
@click.option(
    "--chart",
    "picture",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Draw this SVG file, if `untraced`, `traced`, `mounted` and `rest` all run.",
)
def main(parts: tuple[str, ...], rounds: int, seconds: float, picture: Path | None) -> None:
    # Unwind on SIGTERM as on Ctrl-C, so that no server is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    allow_many_connections()
    print_heading(rounds, seconds)
    chosen = set(parts or [*TARGETS, *REPORTS])
    if "speed" in chosen:
        chosen |= TARGETS.keys() - {"million"}
    if chosen & TARGETS.keys():
        report_targets(chosen, rounds, seconds, picture)
    for part, report in REPORTS.items():
        if part in chosen:
            report(rounds, seconds)


if __name__ == "__main__":
    main()
