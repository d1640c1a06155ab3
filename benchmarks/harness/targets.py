"""The table of speed targets: what a row holds, and how the rows are printed."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from benchmarks.harness.rounds import Figures
from benchmarks.harness.table import print_head, print_row

ROLES = ("bridge", "worker", "broker", "proxy", "server")


@dataclass(frozen=True)
class Row:
    case: str
    target: str
    measured: str
    is_met: bool | None
    """None if the row has no target."""
    sides: dict[str, Figures] = field(default_factory=dict)
    """What is judged comes first, and its baseline last."""
    note: str = ""
    is_charted: bool = False


def print_targets(coming: Iterable[Row]) -> list[Row]:
    """Print each row as soon as it is measured, and then the details of all."""
    print_head(["Case", "Target", "Measured", "Met", "Sides"], ["Calls/s", "CPU µs/call", "p99 ms"])
    rows = []
    for row in coming:
        rows.append(row)
        sides = row.sides.values()
        print_row(
            row.case,
            row.target,
            row.measured,
            {True: "yes", False: "**no**", None: ""}[row.is_met],
            " / ".join(row.sides),
            " / ".join(f"{each.calls_per_second:,.0f}" for each in sides),
            " / ".join(f"{each.cpu_us_per_call:,.0f}" for each in sides),
            " / ".join(f"{each.p99_ms:,.1f}" for each in sides),
        )
    verdicts = [row.is_met for row in rows if row.is_met is not None]
    print(f"\n{sum(verdicts)} of {len(verdicts)} targets are met.")
    print("Every answer was checked: an error or a wrong answer ends the run.")
    for row in rows:
        if row.note:
            print(row.note)
    if any(row.sides for row in rows):
        _print_cpu_by_process(rows)
    return rows


def _print_cpu_by_process(rows: list[Row]) -> None:
    print("\nCPU µs per call, by process. The server is the one called directly, or mounted.")
    print_head(["Case", "Side"], [*map(str.capitalize, ROLES), "Load client"])
    for row in rows:
        for side, figures in row.sides.items():
            spent = figures.cpu_us_by_role
            cells = (f"{spent[role]:,.0f}" if role in spent else "" for role in ROLES)
            print_row(row.case, side, *cells, f"{figures.client_cpu_us_per_call:,.0f}")
