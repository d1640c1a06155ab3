"""`toolbus calls`."""

import json
import re
import time
from collections import OrderedDict
from datetime import datetime
from typing import Any

import click

from toolbus.model.call_ids import tail_in
from toolbus.model.errors import SetupError
from toolbus_cli import output
from toolbus_cli.call_rows import Call, call_table, print_calls, print_inner_calls, state_of, took
from toolbus_cli.commands import options
from toolbus_cli.evidence import print_evidence
from toolbus_cli.output import echo, echo_json
from toolbus_cli.remote import Remote

_POLL_EVERY = 1.0
_PAGE = 1000
_REMEMBERED = 20_000
_IN_DOUBT = "It was told to stop. It may have taken effect, or still do so if its tool goes on."
_BECAME = {
    "cancelled": "It was cancelled.",
    "failed": "It had just failed.",
    "succeeded": "It had just succeeded.",
}


class _Calls(options.RemoteGroup):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["list", *args]
        elif re.fullmatch(r"[0-9a-f]{20,}", args[0]) or tail_in(args[0]):
            args = ["show", *args]
        return super().parse_args(ctx, args)


@click.group(cls=_Calls, subcommand_metavar="[ID | COMMAND [ARGS]...]")
def calls() -> None:
    """List calls, and see why one waits or failed.

    By itself it is `toolbus calls list`, and with an id, `toolbus calls show`. A caller who is
    no operator can list and cancel its own calls.
    """


@calls.command("list")
@click.option("--tool", metavar="GLOB", help="Only the tools that match.")
@click.option("--caller", metavar="NAME", help="Only this caller's calls.")
@click.option("--worker", metavar="ID", help="Only the calls that this worker holds or has run.")
@click.option("--find", metavar="WORDS", help="Only calls with these in id, tool, caller or cause.")
@click.option("--state", metavar="NAME", help="waiting, running, succeeded, failed or cancelled.")
@click.option("--kind", metavar="NAME", help="Only failures of this error kind, or tool_error.")
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(1, _PAGE),
    default=20,
    show_default=True,
    help="How many finished calls, and how many under way.",
)
@click.option("--follow", "-f", is_flag=True, help="Go on printing each call whose state changes.")
def list_calls(remote: Remote, limit: int, follow: bool, **filters: str | None) -> None:
    """List the calls that finished last, and then those under way.

    A caller who is no operator gets its own calls that are under way, and can use no filter.
    """
    query = {name: value for name, value in filters.items() if value}
    if not (query or follow) and _sees_only_own(remote):
        return _list_own(remote)
    listing = remote.ask("GET", "/admin/calls", limit=limit, **query)
    table = call_table()
    if follow:
        _follow(remote, query, limit, listing, table)
    elif remote.as_json:
        echo_json(listing)
    else:
        print_calls(table, found := _in_order(listing))
        if not found:
            echo("No calls match." if query else "No calls.")
        if listing["waiting"] or listing["running"]:
            floor = "At least " if listing["warnings"] else ""
            echo(f"\n{floor}{listing['running']:,} running, {listing['waiting']:,} waiting.")
        if listing["more"] and len(listing["finished"]) < limit:
            echo("Only the end of the audit log was searched. See `toolbus audit`.", err=True)
        for warning in listing["warnings"]:
            echo(warning, err=True)
    return None


@calls.command()
@click.argument("call_id")
def show(remote: Remote, call_id: str) -> None:
    """Explain one call: why it waits or failed, timeline, inner calls, tracebacks, arguments."""
    call = remote.ask("GET", _path(call_id))
    if remote.as_json:
        echo_json(call)
        return
    name = f"{call['tool']} {call['version']}"
    output.explanation(name, state_of(call), call["state"], call["cause"], call["advice"])
    is_live, arguments = call["state"] in ("waiting", "running"), call["arguments"]
    output.fields(
        [
            ("id", call["id"]),
            ("caller", call["caller"]),
            ("step of", " ".join(filter(None, (call.get("parent_tool"), call.get("parent"))))),
            ("replay of", call.get("replay_of")),
            ("cancelled by", call.get("cancelled_by")),
            ("began", call["began"]),
            ("so far" if is_live else "took", took(call)),
            ("waits until", call["until"]),
            ("deadline", call["deadline"]),
            ("bridge", call["bridge"] or ("none follows it" if call["can_cancel"] else None)),
            ("arguments", None if arguments is None else json.dumps(arguments, ensure_ascii=False)),
            ("cost", f"{call['cost']:g}" if call["cost"] else None),
            ("dead letter", "yes" if call["dead_letter"] else None),
            ("trace", call["trace_url"] or call["trace_id"]),
        ]
    )
    output.heading("Timeline")
    began = datetime.fromisoformat(call["began"])
    output.fields([(_offset(event, began), _told(event)) for event in call["timeline"]])
    print_inner_calls(call)
    for event in call["timeline"]:
        print_evidence(event["text"], event.get("evidence"))


@calls.command()
@click.argument("call_ids", nargs=-1, required=True, metavar="CALL_ID...")
def cancel(remote: Remote, call_ids: tuple[str, ...]) -> None:
    """Stop calls, even writes that have started, and say what became of each.

    A caller who is no operator can stop its own. Exits with 1 if any could not be cancelled.
    """
    ended, stop = [], _cancel_own if _sees_only_own(remote) else _cancel
    for call_id in call_ids:
        try:
            call, said = stop(remote, call_id)
        except SetupError as error:
            echo(f"{call_id}: {error}", err=True)
            continue
        ended.append(call)
        if not remote.as_json:
            echo(output.one_line(f"{call_id}: {said}"))
    if remote.as_json:
        echo_json(ended)
    if sum(each["state"] != "succeeded" for each in ended) < len(call_ids):
        raise SystemExit(1)


def _cancel(remote: Remote, call_id: str) -> tuple[Any, str]:
    whole = remote.whole_id(call_id, _path(call_id))
    call = remote.ask("POST", f"{_path(whole)}/cancel")
    if call["can_cancel"]:
        return call, f"It has been told to stop. {call['cause']}"
    return call, call["cause"] or "It had just succeeded."


def _sees_only_own(remote: Remote) -> bool:
    """Whether the caller may see no other calls. Only an operator is told the details of health."""
    return "workers" not in remote.ask("GET", "/healthz")


def _list_own(remote: Remote) -> None:
    listing = remote.ask("GET", "/own/calls")
    live = [each | {"so far": output.duration(each["seconds"])} for each in listing["live"]]
    text = output.record_table(live, "tool", "state", "so far", "id")
    remote.show(listing, text or "You have no calls under way. Only an operator sees the others.")


def _cancel_own(remote: Remote, call_id: str) -> tuple[Any, str]:
    """The call as it then stands, and what became of it in words."""
    tail = tail_in(call_id) or call_id
    found = [e["id"] for e in remote.ask("GET", "/own/calls")["live"] if e["id"].endswith(tail)]
    if len(found) != 1 or (found[0] != call_id and not tail_in(call_id)):
        raise SetupError("You have no such call under way. `toolbus calls` lists yours.")
    call = remote.ask("POST", f"/own/calls/{found[0]}/cancel")
    said = _IN_DOUBT if call["kind"] == "outcome_unknown" else _BECAME.get(call["state"])
    return call, said or "It has been told to stop."


def _follow(
    remote: Remote, query: dict[str, str], limit: int, listing: Any, table: output.Table
) -> None:
    seen: OrderedDict[str, str] = OrderedDict()
    while True:
        news = [each for each in _in_order(listing) if seen.get(each["id"]) != state_of(each)]
        seen.update((each["id"], state_of(each)) for each in news)
        while len(seen) > _REMEMBERED:
            seen.popitem(last=False)
        if not remote.as_json:
            print_calls(table, news)
        elif news:
            echo("\n".join(map(json.dumps, news)))
        # After the first answer, `more` means that we have fallen behind.
        if not (listing["more"] and "cursor" in query):
            time.sleep(_POLL_EVERY)
        query = query | {"cursor": listing["cursor"]}
        listing = remote.ask_patiently("GET", "/admin/calls", limit=_PAGE, **query)
        del listing["live"][limit:]


def _in_order(listing: dict[str, Any]) -> list[Call]:
    return [*reversed(listing["finished"]), *listing["live"]]


def _offset(event: dict[str, Any], began: datetime) -> str:
    return f"+{max(0.0, (datetime.fromisoformat(event['time']) - began).total_seconds()):.3f} s"


def _told(event: dict[str, Any]) -> str:
    if event["what"] != "attempt":
        return str(event["text"])
    return f"{event['text']} [{output.duration(event['seconds'])}, {event['worker'] or 'lost'}]"


def _path(call_id: str) -> str:
    call_id = tail_in(call_id) or call_id
    if not re.fullmatch(r"[0-9a-f]+", call_id):
        raise SetupError(f"{call_id[:64]!r} is not the id of a call. `toolbus calls` lists them.")
    return f"/admin/calls/{call_id}"
