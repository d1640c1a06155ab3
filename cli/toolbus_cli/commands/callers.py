"""`toolbus callers`."""

from typing import Any

import click

from toolbus.text.sizes import size_text
from toolbus_cli import figures, output
from toolbus_cli.commands import options
from toolbus_cli.remote import Remote

_COUNTS = {
    "CALLS": "calls",
    "FAILED": "failures",
    "CANCELLED": "cancelled",
    "REPEATS": "repeats",
    "COST": "cost",
    "QUEUED": "queued",
    "IN PROGRESS": "in_progress",
}


@click.command(cls=options.RemoteCommand)
@click.option(
    "--window", default="1h", show_default=True, metavar="AGE", help="How far back, from 1m to 30d."
)
@click.option("--find", metavar="WORDS", help="Only those with these words in a name or role.")
@click.option(
    "--limit", default=100, type=click.IntRange(1, 1000), show_default=True, help="How many."
)
def callers(remote: Remote, window: str, find: str | None, limit: int) -> None:
    """List each caller's share, rate and budget, and what it has called."""
    found = remote.ask("GET", "/admin/callers", window=window, find=find or "", limit=limit)
    if remote.as_json:
        output.echo_json(found)
        return
    shown = found["callers"]
    click.echo(f"{len(shown):,} of {output.counted(found['total'], 'caller')}, over {window}.")
    figures.print_lacks(found)
    if not shown:
        return
    output.heading("Calls")
    rows = [[each["caller"], *(_number(each[key]) for key in _COUNTS.values())] for each in shown]
    output.Table("CALLER", *_COUNTS, indent=2).print_all(rows)
    output.heading("Terms")
    titles = ("CALLER", "SHARE", "PRIORITY", "RATE", "MAX RESULT", "SPENT", "LEFT", "RENEWS")
    rows = [[each["caller"], *_terms(each["terms"]), *_budget(each)] for each in shown]
    output.Table(*titles, indent=2).print_all(rows)


def _number(value: float | None) -> str:
    return "unknown" if value is None else f"{value:,.10g}"


def _terms(terms: dict[str, Any] | None) -> list[str]:
    if not terms:
        return ["unknown"] * 4
    rate, most = terms["calls_per_second"], terms.get("max_result")
    limits = [f"{rate:.4g}/s" if rate else "-", size_text(most) if most else "-"]
    return [_number(terms["share"]), terms["priority"], *limits]


def _budget(caller: dict[str, Any]) -> list[str]:
    if not (budget := caller["budget"]):
        return ["-" if caller["terms"] else "unknown"] * 3
    return [_number(budget["spent"]), _number(budget["left"]), budget["renews"] or "-"]
