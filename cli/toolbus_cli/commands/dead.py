"""`toolbus dead`."""

import json
from urllib.parse import quote

import click

from toolbus.model.id_tails import tail_in
from toolbus_cli.commands import options
from toolbus_cli.remote import Remote, echo, echo_json, echo_result, echo_table, echo_unreadable


def _path(call_id: str) -> str:
    return f"/admin/dead/{quote(call_id, safe='')}"


def _whole_path(remote: Remote, call_id: str) -> str:
    """For the routes that change something, which do not take the tail of an id."""
    return _path(remote.ask("GET", _path(call_id))["id"] if tail_in(call_id) else call_id)


def _needs_force(letter: dict[str, object]) -> str:
    return "yes" if letter["needs_force"] else "no"


@click.group()
def dead() -> None:
    """Look at, replay or drop the calls that gave up."""


@dead.command("list")
@click.option("--limit", default=100, show_default=True, help="How many, newest first.")
@options.remote
def list_letters(remote: Remote, limit: int) -> None:
    """List dead letters."""
    echo_unreadable(listing := remote.ask("GET", "/admin/dead", limit=limit))
    letters = listing["dead_letters"]
    if remote.as_json:
        echo_json(letters)
    elif letters:
        columns = ["id", "ended", "tool", "kind"]
        rows = [
            [*(each[name] for name in columns), str(len(each["attempts"])), _needs_force(each)]
            for each in letters
        ]
        echo_table([[name.upper() for name in (*columns, "attempts", "needs_force")], *rows])
    elif "unreadable" not in listing:
        echo("No dead letters.")


@dead.command()
@click.argument("call_id")
@options.remote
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
    echo_table(rows)


@dead.command()
@click.argument("call_id")
@click.option("--force", is_flag=True, help="Replay a call that may already have taken effect.")
@options.remote
def replay(remote: Remote, call_id: str, force: bool) -> None:
    """Send a dead letter again, as a new call, and print its result."""
    echo_result(remote, remote.ask("POST", f"{_whole_path(remote, call_id)}/replay", force=force))


@dead.command()
@click.argument("call_ids", nargs=-1, required=True, metavar="CALL_ID...")
@options.remote
def drop(remote: Remote, call_ids: tuple[str, ...]) -> None:
    """Delete dead letters."""
    dropped = [remote.ask("DELETE", _whole_path(remote, each))["dropped"] for each in call_ids]
    if remote.as_json:
        echo_json({"dropped": dropped})
    else:
        echo(f"Dropped {len(dropped)}.")
