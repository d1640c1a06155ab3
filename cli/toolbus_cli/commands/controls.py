"""The commands that control a running bus, such as `toolbus pause`, `limit` and `drain`."""

from typing import Any

import click

from toolbus.model.errors import SetupError
from toolbus.model.names import TOOL_NAME
from toolbus.text.printable import visible
from toolbus_cli.commands import options
from toolbus_cli.output import echo, table
from toolbus_cli.remote import Remote, segment


def _path(kind: str, name: str) -> str:
    if not TOOL_NAME.fullmatch(name):
        raise SetupError(f"{name[:128]!r} is not the name of a {kind}.")
    return f"/admin/{kind}s/{segment(name)}"


def _report(remote: Remote, answer: dict[str, Any], sentence: str) -> None:
    remote.show(answer, sentence)
    if behind := answer.get("unconfirmed"):
        echo(f"Not yet confirmed by {', '.join(behind)}. The bridges keep trying.", err=True)


@click.command(cls=options.RemoteCommand)
@click.argument("tool")
@click.option("--reason", default="", help="Why, for other operators.", metavar="TEXT")
def pause(remote: Remote, tool: str, reason: str) -> None:
    """Start no more calls of a tool. They wait in its queue, or go to a fallback."""
    answer = remote.ask("POST", f"{_path('tool', tool)}/pause", reason=reason)
    _report(remote, answer, f"Paused {tool}, until `toolbus resume {tool}`.")


@click.command(cls=options.RemoteCommand)
@click.argument("tool")
def resume(remote: Remote, tool: str) -> None:
    """End the pause of a tool."""
    _report(remote, remote.ask("POST", f"{_path('tool', tool)}/resume"), f"Resumed {tool}.")


@click.command(cls=options.RemoteCommand)
@click.argument("name")
@click.option("--rate", help='Such as "20/s" or "600/min".', metavar="RATE")
@click.option("--burst", type=int, help="How many calls may start at once.", metavar="N")
@click.option("--concurrency", type=int, help="How many may be under way.", metavar="N")
@click.option("--restore", is_flag=True, help="Take back all changes to these limits.")
@click.option("--named", is_flag=True, help="NAME is that of a [limits.NAME], not of a tool.")
def limit(remote: Remote, name: str, restore: bool, named: bool, **limits: object) -> None:
    """Change a tool's limits on all workers, until they are restored."""
    given = {key: value for key, value in limits.items() if value is not None}
    if bool(given) == restore:
        raise click.UsageError("Give either --restore, or any of --rate, --burst, --concurrency.")
    path = _path("limit", name) if named else f"{_path('tool', name)}/limits"
    answer = remote.ask("DELETE", path) if restore else remote.ask("PUT", path, body=given)
    in_force = ", ".join(f"{key} {each['value']}" for key, each in answer["limits"].items())
    _report(remote, answer, f"{name} has {in_force or 'its configured limits'}.")


@click.command("reset-breaker", cls=options.RemoteCommand)
@click.argument("tool")
def reset_breaker(remote: Remote, tool: str) -> None:
    """Close a tool's circuit breaker, without waiting for its cooldown."""
    answer = remote.ask("POST", f"{_path('tool', tool)}/reset-breaker")
    was = "is closed again" if answer["was_open"] else "was not open"
    _report(remote, answer, f"The breaker of {tool} {was}.")


@click.command("empty-cache", cls=options.RemoteCommand)
@click.argument("tool", required=False)
@click.option("--all", "of_all", is_flag=True, help="That of every tool.")
def empty_cache(remote: Remote, tool: str | None, of_all: bool) -> None:
    """Remove a tool's cached results, for all callers and on all bridges."""
    if (tool is not None) == of_all:
        raise click.UsageError("Give either a tool, or --all.")
    whose = "/admin" if tool is None else _path("tool", tool)
    answer = remote.ask("DELETE", f"{whose}/cache")
    nothing = f"{tool} has no cache." if tool else "No tool has a cache."
    names = ", ".join(answer["tools"])
    _report(remote, answer, f"Emptied the cache of {names}." if names else nothing)


@click.command(cls=options.RemoteCommand)
@click.argument("worker")
def drain(remote: Remote, worker: str) -> None:
    """Have a worker take no new calls, finish those in hand, and exit.

    `toolbus status --all` lists the ids of workers.
    """
    answer = remote.ask("POST", f"{_path('worker', worker)}/drain")
    if answer["confirmed"]:
        return _report(remote, answer, f"{worker} exits once the calls in hand have finished.")
    _report(remote, answer, f"{worker} has not confirmed. It may be frozen or cut off.")
    raise SystemExit(1)


@click.command(cls=options.RemoteCommand)
@click.argument("tool")
def forget(remote: Remote, tool: str) -> None:
    """Forget a tool that is gone for good. It must have no worker and no queued call.

    Its definitions, pause, live limits, reports and consents go. Its pin stays.
    """
    answer = remote.ask("DELETE", _path("tool", tool))
    pin = f" Its pin stays, until `toolbus pins remove {tool}`." * answer["is_pinned"]
    _report(remote, answer, f"Forgot {tool} {', '.join(answer['versions'])}.{pin}")


@click.command(cls=options.RemoteCommand)
def controls(remote: Remote) -> None:
    """List the pauses and live limits that are in force."""
    found = remote.ask("GET", "/admin/controls")["controls"]
    rows = [["WHAT", "ORDER", "BY", "SINCE", "NOTE"]]
    for each in found:
        name = each["tool"] or f"[limits.{each['limit']}]"
        orders = {"paused": each["paused"]} if each["paused"] else {}
        orders |= {f"{key} {order['value']}": order for key, order in each["limits"].items()}
        behind = f"not confirmed by {', '.join(each['unconfirmed'])}" * bool(each["unconfirmed"])
        for what, order in orders.items():
            note = "; ".join(filter(None, (order.get("reason"), behind)))
            rows.append([visible(cell) for cell in (name, what, order["by"], order["at"], note)])
    remote.show(found, table(rows) if found else "No tool is paused, and no limit is changed.")


COMMANDS = (pause, resume, limit, reset_breaker, empty_cache, drain, forget, controls)
