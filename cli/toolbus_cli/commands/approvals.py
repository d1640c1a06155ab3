"""`toolbus approvals`."""

from typing import Any

import click

from toolbus.text.printable import plain_json, visible
from toolbus_cli.commands import options
from toolbus_cli.output import record_table
from toolbus_cli.remote import Remote, segment


def _path(approval_id: str) -> str:
    return f"/admin/approvals/{segment(approval_id)}"


def _described(approval: dict[str, Any]) -> str:
    heading = "{id}  {caller} calls {tool} {version} (risk {risk}), {state} until {expires}"
    if "arguments" in approval:
        arguments = plain_json(approval["arguments"])
    else:
        arguments = f"Its arguments are long. See `toolbus approvals show {approval['id']}`."
    return f"{visible(heading.format_map(approval))}\n{arguments}"


@click.group(cls=options.RemoteGroup)
def approvals() -> None:
    """Approve or deny the calls that need a person."""


@approvals.command("list")
@click.option("--limit", default=100, show_default=True, help="How many, oldest first.")
def list_pending(remote: Remote, limit: int) -> None:
    """List the calls that wait for you, with their exact arguments."""
    listing = remote.ask("GET", "/admin/approvals", limit=limit)
    text = "\n".join(map(_described, listing["approvals"]))
    remote.show_listing(listing, "approvals", text, "No call waits for your approval.")


@approvals.command()
@click.argument("approval_id", metavar="ID")
def show(remote: Remote, approval_id: str) -> None:
    """Show one call, with its exact arguments."""
    approval = remote.ask("GET", _path(approval_id))
    remote.show(approval, _described(approval))


def _decide(remote: Remote, approval_id: str, verb: str, said: str) -> None:
    decided = remote.ask("POST", f"{_path(approval_id)}/{verb}")
    remote.show(decided, visible(said.format_map(decided)))


@approvals.command()
@click.argument("approval_id", metavar="ID")
def approve(remote: Remote, approval_id: str) -> None:
    """Let a call run once."""
    said = "Approved. {tool} runs when {caller} sends that call again, or at once if it waits."
    _decide(remote, approval_id, "approve", said)


@approvals.command()
@click.argument("approval_id", metavar="ID")
def deny(remote: Remote, approval_id: str) -> None:
    """Refuse a call."""
    _decide(remote, approval_id, "deny", "Denied {caller} that call of {tool}.")


@approvals.command()
def consents(remote: Remote) -> None:
    """List the first uses of tools of risk 2 that have been confirmed."""
    given = remote.ask("GET", "/admin/consents")["consents"]
    text = record_table(given, "caller", "tool", "by", "at")
    remote.show(given, text or "No first use has been confirmed.")


@approvals.command()
@click.argument("caller")
@click.argument("tool")
def revoke(remote: Remote, caller: str, tool: str) -> None:
    """Have a caller's next use of a tool of risk 2 confirmed again."""
    remote.show(remote.ask("DELETE", f"/admin/consents/{segment(tool)}", caller=caller), "Revoked.")
