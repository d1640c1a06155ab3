"""`toolbus approvals`."""

from typing import Any

import click

from toolbus.text.printable import plain_json, visible
from toolbus_cli.commands import options
from toolbus_cli.output import echo, record_table
from toolbus_cli.remote import Remote, segment


def _path(approval_id: str) -> str:
    return f"/admin/approvals/{segment(approval_id)}"


def _standing(approval: dict[str, Any]) -> str:
    """What has become of a request, or what it waits for."""
    waits = "its caller waits" if approval.get("waiting") else "its caller must send it again"
    match approval["state"]:
        case "pending":
            said = f"pending until {{expires}}; {waits}"
        case "approved":
            said = f"approved by {{decided_by}} until {{expires}}; {waits}"
        case "denied":
            said = "denied by {decided_by} at {changed}"
        case "spent":
            said = "approved by {decided_by}, and used by call {call_id}"
            said += " ({call_state})" if "call_state" in approval else ""
        case "withdrawn":
            said = "withdrawn by {withdrawn_by} at {changed}"
        case _:
            said = "approved by {decided_by}, but " if approval["decided_by"] else ""
            said += "expired at {changed}"
    # A bridge of the last release gives only these two.
    return (said if "changed" in approval else "{state} until {expires}").format_map(approval)


def _described(approval: dict[str, Any], has_all: bool = False) -> str:
    heading = "{id}  {caller} calls {tool} {version} (risk {risk})".format_map(approval)
    heading = visible(f"{heading}, {_standing(approval)}")
    if step_of := approval.get("step_of"):
        tool, *above = reversed(step_of["tools"])
        tools = ", which is a step of ".join([f"{tool} (call {step_of['id']})", *above])
        verb = "is" if approval["waiting"] else "was"
        heading += f"\nIt {verb} a step of {visible(tools)}."
    if reason := approval.get("reason"):
        heading += f"\nA hook asks: {visible(reason)}"
    if "arguments" in approval:
        return f"{heading}\n{plain_json(approval['arguments'])}"
    if has_all or approval["state"] != "pending":
        return heading
    return f"{heading}\nIts arguments are long. See `toolbus approvals show {approval['id']}`."


@click.group(cls=options.RemoteGroup)
def approvals() -> None:
    """Approve, deny or withdraw the calls that need a person."""


@approvals.command("list")
@click.option("--limit", default=100, show_default=True, help="How many at most.")
@click.option("--find", default="", metavar="WORDS", help="Only those that have all these words.")
@click.option("--settled", is_flag=True, help="Those that no longer wait, newest first.")
def list_approvals(remote: Remote, limit: int, find: str, settled: bool) -> None:
    """List the calls that wait for you, oldest first, with their exact arguments."""
    listing = remote.ask("GET", "/admin/approvals", limit=limit, find=find, settled=settled)
    text = "\n".join(map(_described, listing["approvals"]))
    if_empty = "No request was settled lately." if settled else "No call waits for your approval."
    remote.show_listing(listing, "approvals", text, "No request matches." if find else if_empty)
    if "total" in listing:
        advice = " A higher --limit shows more." if "more" in listing else ""
        echo(f"{len(listing['approvals']):,} of {listing['total']:,} shown.{advice}", err=True)


@approvals.command()
@click.argument("approval_id", metavar="ID")
def show(remote: Remote, approval_id: str) -> None:
    """Show one request and what became of it, with its exact arguments while it is open."""
    approval = remote.ask("GET", _path(approval_id))
    remote.show(approval, _described(approval, has_all=True))


def _tell(remote: Remote, approval: dict[str, Any], said: str) -> None:
    remote.show(approval, visible(said.format_map(approval)))


@approvals.command()
@click.argument("approval_id", metavar="ID")
def approve(remote: Remote, approval_id: str) -> None:
    """Let a call run once."""
    approved = remote.ask("POST", f"{_path(approval_id)}/approve")
    when = "now" if approved.get("waiting") else "when {caller} sends that call again"
    _tell(remote, approved, f"Approved. {{tool}} runs {when}.")


@approvals.command()
@click.argument("approval_id", metavar="ID")
def deny(remote: Remote, approval_id: str) -> None:
    """Refuse a call."""
    denied = remote.ask("POST", f"{_path(approval_id)}/deny")
    _tell(remote, denied, "Denied {caller} that call of {tool}.")


@approvals.command()
@click.argument("approval_id", metavar="ID")
def withdraw(remote: Remote, approval_id: str) -> None:
    """Take back a request, or an approval that is not yet used. The same call may ask again.

    Any caller can withdraw its own.
    """
    path = f"/own/approvals/{segment(approval_id)}"
    if all(each["id"] != approval_id for each in remote.ask("GET", "/own/approvals")["approvals"]):
        path = _path(approval_id)
    withdrawn = remote.ask("POST", f"{path}/withdraw")
    _tell(remote, withdrawn, "Withdrawn. That call of {tool} does not run unless it asks again.")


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
