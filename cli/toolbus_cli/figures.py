"""Prints the counts of a window of history, with what they lack."""

from typing import Any

import click

from toolbus_cli import output
from toolbus_cli.output import counted


def print_lacks(found: dict[str, Any]) -> None:
    """`found` has the `unrecorded_seconds` and the `warnings` of an answer."""
    said = list(found["warnings"])
    if seconds := found["unrecorded_seconds"]:
        said.append(f"No bridge recorded {output.duration(seconds)} of this period.")
    for each in said:
        click.echo(f"  {output.coloured(output.one_line(each), 'warning')}")


def print_figures(found: dict[str, Any]) -> None:
    """`found` has the overview's `health` and `busiest`, and the `workers`."""
    figures, busiest, workers = found["health"], found["busiest"], found["workers"]
    draining = sum(each["state"] == "draining" for each in workers)
    output.heading("The last hour")
    print_lacks(figures)
    errors = ", ".join(f"{count:,} {kind}" for kind, count in figures["errors"].items())
    judged = figures["calls"] - figures["cancelled"]
    succeeded = f"{output.share(figures['success_rate'])} of {counted(judged, 'call')}"
    output.fields(
        [
            ("Tools callable now", f"{figures['tools_callable']} of {figures['tools_registered']}"),
            ("Workers now", f"{len(workers):,}" + f" ({draining} draining)" * bool(draining)),
            ("Success rate", succeeded if judged else "no call succeeded or failed"),
            ("Mean latency", output.duration(figures["mean_seconds"])),
            ("Errors", errors or ("none" if figures["calls"] else "-")),
            ("Cancelled", _if_any(figures["cancelled"], "call")),
            ("Asked for an unknown tool", _if_any(figures["unknown_tool_calls"], "request")),
            ("Repeats recognised", _if_any(figures["repeats"], "request")),
            ("Answered from the cache", _if_any(figures.get("cache_hits", 0), "request")),
            ("Callers on the newest version", output.share(figures["callers_on_newest"])),
            ("Calls to deprecated tools", output.share(figures["deprecated_calls"])),
        ]
    )
    if busiest:
        output.heading("Busiest")
        titles = ("TOOL", "CALLS", "FAILED", "CANCELLED", "REPEATS", "MEAN", "P95", "SLOWEST")
        output.Table(*titles, indent=2).print_all(list(map(_row, busiest)))


def _if_any(number: int, noun: str) -> str:
    return counted(number, noun) if number else ""


def _row(tool: dict[str, Any]) -> list[str]:
    return [
        tool["tool"],
        *(f"{tool[name]:,}" for name in ("calls", "failures", "cancelled", "repeats")),
        output.duration(tool["mean_seconds"]),
        "~" * tool["rough"] + output.duration(tool["p95_seconds"]),
        output.duration(tool["slowest_seconds"]),
    ]
