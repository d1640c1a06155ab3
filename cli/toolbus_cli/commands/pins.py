"""`toolbus pins`."""

from typing import Any

import click

from toolbus.text.printable import visible
from toolbus_cli.commands import options
from toolbus_cli.output import echo, echo_json, table
from toolbus_cli.remote import Remote, segment

_SHORT = 12


def _path(tool: str) -> str:
    return f"/admin/pins/{segment(tool)}"


def _accepted(listing: dict[str, Any]) -> str:
    how = f"by {listing['by']}" if listing["by"] else "at first sight"
    return f"accepted {listing['at']} {how}"


def _echo_change(tool: str, change: dict[str, Any]) -> None:
    source = f" from {visible(change['provider'])}" if change["provider"] else ""
    echo(f"--- {tool} {change['against']}, accepted" if change["against"] else "--- a damaged pin")
    echo(f"+++ {tool} {change['version']}{source}, withheld")
    echo("\n".join(change["diff"]))


@click.group(cls=options.RemoteGroup)
def pins() -> None:
    """Review and accept changes to the definitions of pinned tools."""


@pins.command("list")
def list_pins(remote: Remote) -> None:
    """List what is accepted for each pinned tool, and what is withheld."""
    listed = remote.ask("GET", "/admin/pins")["pins"]
    rows = [["TOOL", "VERSION", "CHECKSUM", "STATE"]]
    for pin in listed:
        states = [(each, _accepted(each)) for each in pin["accepted"]]
        states = states or [({"version": "-", "checksum": "-"}, "damaged")]
        states += [(each, "WITHHELD") for each in pin["changes"]]
        rows += [[pin["tool"], e["version"], e["checksum"][:_SHORT], state] for e, state in states]
    remote.show(listed, table(rows) if listed else "No pins.")


@pins.command()
@click.argument("tool")
def diff(remote: Remote, tool: str) -> None:
    """Show how the withheld definitions of a tool differ from the accepted ones."""
    pin = remote.ask("GET", _path(tool))
    if remote.as_json:
        echo_json(pin)
        return
    for change in pin["changes"]:
        _echo_change(tool, change)
        echo(f"To accept it: toolbus pins accept {tool} --checksum {change['checksum']}")
    if not pin["changes"]:
        echo(f"No change of {tool} is waiting.")


@pins.command()
@click.argument("tool")
@click.option("--checksum", metavar="SHA256", help="As `diff` showed it. [default: show, and ask]")
def accept(remote: Remote, tool: str, checksum: str | None) -> None:
    """Accept a changed definition, on every bridge."""

    def send(shown: str) -> None:
        answer = remote.ask("POST", f"{_path(tool)}/accept", checksum=shown)
        remote.show(answer, f"Accepted {tool} {answer['accepted']['version']}.")

    if checksum is not None:
        send(checksum)
        return
    if remote.as_json:
        raise click.UsageError("--json cannot ask, so it needs --checksum.")
    if not (changes := remote.ask("GET", _path(tool))["changes"]):
        echo(f"No change of {tool} is waiting.")
    declined = False
    for change in changes:
        _echo_change(tool, change)
        if click.confirm("Accept this change?"):
            send(change["checksum"])
        else:
            declined = True
    if declined:
        raise SystemExit(1)


@pins.command()
@click.argument("tool")
def remove(remote: Remote, tool: str) -> None:
    """Forget all that was accepted for a tool."""
    answer = remote.ask("DELETE", _path(tool))
    anew = f"Removed the pin. The settings of {tool} still say pinned, so it is pinned anew."
    remote.show(answer, anew if answer["is_pinned_anew"] else f"Removed the pin of {tool}.")
