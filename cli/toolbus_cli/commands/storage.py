"""`toolbus storage`."""

from typing import Any

import click

from toolbus_cli import output
from toolbus_cli.commands import options
from toolbus_cli.remote import Remote


@click.command(cls=options.RemoteCommand)
def storage(remote: Remote) -> None:
    """Show each store's use of its room, and who has put the most there.

    Exits with 1 if the broker cannot be read, so that the figures are old.
    """
    found = remote.ask("GET", "/admin/storage")
    (output.echo_json if remote.as_json else _print)(found)
    if found["stale"]:
        last = f"These figures are from {found['measured']}." if found["measured"] else ""
        raise click.ClickException(f"The broker could not be read. {last}".rstrip())


def _print(found: dict[str, Any]) -> None:
    stored, limit = _size(found["stored_bytes"]), _size(found["limit_bytes"])
    click.echo(f"Stored: {stored}. The broker's {found['setting']}: {limit}.")
    output.sentence(found["cause"])
    output.sentence(found["advice"], dim=True)
    click.echo()
    table = output.Table("STORE", "STATE", "USED", "BUDGET", "MOST FROM", max_cell=80)
    table.fit(rows := list(map(_row, found["stores"])))
    for store, row in zip(found["stores"], rows, strict=True):
        table.print(row, store["level"], column=1)
        if store["cause"] or store["level"] == "error":
            output.sentence(f"{store['cause']} When it is full: {store['when_full']}", indent=4)
            output.sentence(store["advice"], indent=4, dim=True)


def _row(store: dict[str, Any]) -> list[str]:
    most = (f"{e['tool']} by {e['caller']} ({_size(e['bytes'])})" for e in store["holders"])
    sizes = map(_size, (store["used_bytes"], store["budget_bytes"]))
    return [store["name"], store["state"].replace("_", " "), *sizes, next(most, "-")]


def _size(count: int | None) -> str:
    if count is None:
        return "unknown"
    unit = min(4, max(0, count.bit_length() - 1) // 10)
    return f"{count / 1024**unit:.1f} {' KMGT'[unit]}iB" if unit else f"{count} B"
