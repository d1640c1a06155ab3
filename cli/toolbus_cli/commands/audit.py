"""`toolbus audit`."""

import json
import time
from collections.abc import Callable, Iterator
from typing import Any

import click

from toolbus_cli.commands import audit_rows, options
from toolbus_cli.output import Table, echo
from toolbus_cli.remote import Remote

Records = list[dict[str, Any]]

_PAGE = 1000
_POLL_EVERY = 0.5


@click.command(cls=options.RemoteCommand)
@click.option("--caller", metavar="NAME", help="Only this caller's or operator's records.")
@click.option("--tool", metavar="GLOB", help="Only the tools that match, called or as fallback.")
@click.option(
    "--outcome", metavar="NAME", help="success, tool_error, done, refused, or an error kind."
)
@click.option(
    "--kind",
    metavar="NAME",
    help="call, start, refusal, hook, summary, turned_away, action, result.",
)
@click.option("--find", metavar="WORDS", help="Only records that have each of these words.")
@click.option("--call-id", metavar="ID", help="Only the records of one call.")
@click.option("--since", metavar="WHEN", help="An age such as 15m, or an ISO 8601 time (UTC).")
@click.option("--until", metavar="WHEN", help="The same, for the end.")
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(0, 10_000),
    help="How many of the newest records.  [default: 50]",
)
@click.option("--all", "everything", is_flag=True, help="Every record that matches.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing records as they come.")
def audit(
    remote: Remote, limit: int | None, everything: bool, follow: bool, **filters: str | None
) -> None:
    """Show who called what, and how it ended. Oldest first; --json prints JSON lines."""
    if everything and limit is not None:
        raise click.UsageError("Give --all or --limit, not both.")
    if follow and filters["until"]:
        raise click.UsageError("Give --follow or --until, not both.")
    log = _Log(remote, {name: value for name, value in filters.items() if value})
    table = Table(*audit_rows.COLUMNS, max_cell=audit_rows.MAX_DETAILS)

    def show(records: Records) -> None:
        if not remote.as_json:
            table.print_all(audit_rows.rows(records))
        elif records:
            # In ASCII, so that what keeps a terminal safe changes nothing in an export.
            echo("\n".join(map(json.dumps, records)))

    is_empty = True
    for records in log.onward() if everything else [log.newest(50 if limit is None else limit)]:
        show(records)
        is_empty = is_empty and not records
    if follow:
        for records in log.follow():
            show(records)
    elif is_empty and not remote.as_json:
        echo("No records.")


class _Log:
    def __init__(self, remote: Remote, filters: dict[str, str]) -> None:
        self._remote = remote
        self._ask: Callable[..., Any] = remote.ask
        self._filters = filters
        self._cursor = ""
        """Just after the records that have been given out."""

    def newest(self, count: int) -> Records:
        page = self._page("newest", "", min(count, _PAGE) or 1)
        self._cursor, records = page["end"], page["records"][:count]
        while page["more"] and len(records) < count:
            page = self._page("newest", page["cursor"], min(count - len(records), _PAGE))
            records += page["records"]
        return list(reversed(records))

    def onward(self) -> Iterator[Records]:
        """Up to where the log ends now, which a busy bus would otherwise never let us reach."""
        end = None
        while True:
            page = self._page("oldest", self._cursor, _PAGE)
            self._cursor, end = page["cursor"], end or _place(page["end"])
            yield page["records"]
            if not page["more"] or _place(self._cursor) >= end:
                return

    def follow(self) -> Iterator[Records]:
        self._ask = self._remote.ask_patiently
        while True:
            yield from self.onward()
            time.sleep(_POLL_EVERY)

    def _page(self, order: str, cursor: str, limit: int) -> Any:
        query = {"order": order, "cursor": cursor, "limit": limit, **self._filters}
        page = self._ask("GET", "/admin/audit", **query)
        # "15m" means the same moment on every page.
        self._filters |= {name: page[name] for name in ("since", "until") if name in page}
        return page


def _place(cursor: str) -> tuple[int, ...]:
    return tuple(map(int, cursor.split(".")))
