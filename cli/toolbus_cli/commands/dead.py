"""`toolbus dead`."""

import json

import click

from toolbus_cli.commands import options
from toolbus_cli.evidence import print_evidence
from toolbus_cli.output import echo, echo_json, echo_result, record_table, table
from toolbus_cli.remote import Remote, segment


def _path(call_id: str) -> str:
    return f"/admin/dead/{segment(call_id)}"


def _whole_path(remote: Remote, call_id: str) -> str:
    return _path(remote.whole_id(call_id, _path(call_id)))


def _needs_force(letter: dict[str, object]) -> str:
    return "yes" if letter["needs_force"] else "no"


@click.group(cls=options.RemoteGroup)
def dead() -> None:
    """Look at, replay or drop the calls that gave up."""


@dead.command("list")
@click.option("--limit", default=100, show_default=True, help="How many, newest first.")
def list_letters(remote: Remote, limit: int) -> None:
    """List dead letters."""
    listing = remote.ask("GET", "/admin/dead", limit=limit)
    letters = [
        each | {"attempts": len(each["attempts"]), "needs_force": _needs_force(each)}
        for each in listing["dead_letters"]
    ]
    text = record_table(letters, "id", "ended", "tool", "kind", "attempts", "needs_force")
    remote.show_listing(listing, "dead_letters", text, "No dead letters.")
    for tool, count in listing.get("pushed_out", {}).items():
        echo(f"Deleted to make room: {count} of {tool}, which did not take effect.", err=True)


@dead.command()
@click.argument("call_id")
def show(remote: Remote, call_id: str) -> None:
    """Show a dead letter's arguments, attempts and trace id."""
    letter = remote.ask("GET", _path(call_id))
    if remote.as_json:
        echo_json(letter)
        return
    attempts = letter.pop("attempts")
    letter["arguments"] = json.dumps(letter["arguments"], ensure_ascii=False)
    letter["needs_force"] = _needs_force(letter)
    rows = [[name, value or "-"] for name, value in letter.items()]
    for number, each in enumerate(attempts, 1):
        where = f"{each['tool']} on {each['worker'] or 'a worker'}"
        rows.append([f"attempt {number}", f"{each['started']}  {where}: {each['reason']}"])
    echo(table(rows))
    for number, each in enumerate(attempts, 1):
        print_evidence(f"Attempt {number}", each.get("evidence"))


@dead.command()
@click.argument("call_id")
@click.option("--force", is_flag=True, help="Replay a call that may already have taken effect.")
def replay(remote: Remote, call_id: str, force: bool) -> None:
    """Send a dead letter again, as a new call, and print its result."""
    result = remote.ask("POST", f"{_whole_path(remote, call_id)}/replay", force=force)
    echo_result(result, remote.as_json)


@dead.command()
@click.argument("call_ids", nargs=-1, required=True, metavar="CALL_ID...")
def drop(remote: Remote, call_ids: tuple[str, ...]) -> None:
    """Delete dead letters."""
    dropped = [remote.ask("DELETE", _whole_path(remote, each))["dropped"] for each in call_ids]
    remote.show({"dropped": dropped}, f"Dropped {len(dropped)}.")
