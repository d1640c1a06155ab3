"""`toolbus versions`."""

from typing import Any

import click

from toolbus.text.printable import visible
from toolbus_cli.commands import options
from toolbus_cli.remote import Remote, echo, echo_json, echo_table

_COLUMNS = ("tool", "version", "workers", "stage", "sunset", "replacement")


@click.command()
@click.argument("tool", required=False)
@click.option("--retiring", is_flag=True, help="Only what is deprecated, sunset or removed.")
@options.remote
def versions(remote: Remote, tool: str | None, retiring: bool) -> None:
    """List tool versions, and who still calls those that are being retired."""
    query: dict[str, Any] = {"retiring": retiring} | ({"tool": tool} if tool else {})
    found = remote.ask("GET", "/admin/versions", **query)["versions"]
    if remote.as_json:
        return echo_json(found)
    if tool and not (found or retiring):
        raise click.ClickException(f"There is no tool {tool!r}. `toolbus versions` lists them all.")
    if not found:
        return echo("No version is being retired." if retiring else "No tools yet.")
    rows = ([str(each.get(column, "")) for column in _COLUMNS] for each in found)
    echo_table([[*map(str.upper, _COLUMNS)], *rows])
    said = "{tool} {version} is called by {caller}: {calls} {noun}, the last at {last}"
    for each in found:
        for caller in each["callers"]:
            noun = "call" if caller["calls"] == 1 else "calls"
            echo(visible(said.format_map(each | caller | {"noun": noun})))
    return None
