"""`toolbus approvals`."""

from typing import Any
from urllib.parse import quote

import click

from toolbus.text.printable import plain_json, visible
from toolbus_cli.commands import options
from toolbus_cli.remote import Remote, echo, echo_json, echo_table, echo_unreadable


def _path(approval_id: str) -> str:
    return f"/admin/approvals/{quote(approval_id, safe='')}"


def _echo_approval(approval: dict[str, Any]) -> None:
    heading = "{id}  {caller} calls {tool} {version} (risk {risk}), {state} until {expires}"
    echo(visible(heading.format_map(approval)))
    if "arguments" in approval:
        echo(plain_json(approval["arguments"]))
    else:
        echo(f"Its arguments are long. See `toolbus approvals show {approval['id']}`.")


@click.group()
def approvals() -> None:
    """Approve or deny the calls that need a person."""


@approvals.command("list")
@click.option("--limit", default=100, show_default=True, help="How many, oldest first.")
@options.remote
def list_pending(remote: Remote, limit: int) -> None:
    """List the calls that wait for you, with their exact arguments."""
    echo_unreadable(listing := remote.ask("GET", "/admin/approvals", limit=limit))
    pending = listing["approvals"]
    if remote.as_json:
        echo_json(pending)
    elif pending:
        for approval in pending:
            _echo_approval(approval)
    elif "unreadable" not in listing:
        echo("No call waits for your approval.")


@approvals.command()
@click.argument("approval_id", metavar="ID")
@options.remote
def show(remote: Remote, approval_id: str) -> None:
    """Show one call, with its exact arguments."""
    (echo_json if remote.as_json else _echo_approval)(remote.ask("GET", _path(approval_id)))


def _decide(remote: Remote, approval_id: str, verb: str, said: str) -> None:
    decided = remote.ask("POST", f"{_path(approval_id)}/{verb}")
    if remote.as_json:
        echo_json(decided)
    else:
        echo(visible(said.format_map(decided)))


@approvals.command()
@click.argument("approval_id", metavar="ID")
@options.remote
def approve(remote: Remote, approval_id: str) -> None:
    """Let a call run once."""
    said = "Approved. {tool} runs when {caller} sends that call again, or at once if it waits."
    _decide(remote, approval_id, "approve", said)


@approvals.command()
@click.argument("approval_id", metavar="ID")
@options.remote
def deny(remote: Remote, approval_id: str) -> None:
    """Refuse a call."""
    _decide(remote, approval_id, "deny", "Denied {caller} that call of {tool}.")


@approvals.command()
@options.remote
def consents(remote: Remote) -> None:
    """List the first uses of tools of risk 2 that have been confirmed."""
    given = remote.ask("GET", "/admin/consents")["consents"]
    if remote.as_json:
        echo_json(given)
    elif given:
        columns = ["caller", "tool", "by", "at"]
        echo_table([[*map(str.upper, columns)], *([each[c] for c in columns] for each in given)])
    else:
        echo("No first use has been confirmed.")


@approvals.command()
@click.argument("caller")
@click.argument("tool")
@options.remote
def revoke(remote: Remote, caller: str, tool: str) -> None:
    """Have a caller's next use of a tool of risk 2 confirmed again."""
    revoked = remote.ask("DELETE", f"/admin/consents/{quote(tool, safe='')}", caller=caller)
    if remote.as_json:
        echo_json(revoked)
    else:
        echo("Revoked.")
