"""`toolbus versions`."""

from typing import Any

import click

from toolbus.text.printable import visible
from toolbus_cli.commands import options
from toolbus_cli.output import counted, echo, echo_json, record_table
from toolbus_cli.remote import Remote

_COLUMNS = ("tool", "version", "workers", "stage", "sunset", "replacement")


@click.command(cls=options.RemoteCommand)
@click.argument("tool", required=False)
@click.option("--retiring", is_flag=True, help="Only what is deprecated, sunset or removed.")
def versions(remote: Remote, tool: str | None, retiring: bool) -> None:
    """List tool versions, and who still calls those that are being retired."""
    query: dict[str, Any] = {"retiring": retiring} | ({"tool": tool} if tool else {})
    found = remote.ask("GET", "/admin/versions", **query)["versions"]
    if remote.as_json:
        return echo_json(found)
    if tool and not (found or retiring):
        raise click.ClickException(f"There is no tool {tool!r}. `toolbus versions` lists them all.")
    nothing = "No version is being retired." if retiring else "No tools yet."
    echo(record_table(found, *_COLUMNS) or nothing)
    said = "{tool} {version} is called by {caller}: {count}, the last at {last}"
    for each in found:
        for caller in each["callers"]:
            count = counted(caller["calls"], "call")
            echo(visible(said.format_map(each | caller | {"count": count})))
    return None
