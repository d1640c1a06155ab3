"""`toolbus tools`, `toolbus call` and `toolbus versions`."""

import json
import sys
import textwrap
from typing import Any

import click

from toolbus.text.printable import visible
from toolbus_cli.commands import options
from toolbus_cli.output import counted, echo, echo_json, echo_result, record_table, table
from toolbus_cli.remote import Remote

_EXAMPLE = """Example: toolbus call search '{"query": "refunds"}'"""
_VERSION_COLUMNS = ("tool", "version", "workers", "stage", "sunset", "replacement")
_LONGEST_APPROVAL = 24 * 3600
_GOES_ON = (
    "A write that has started goes on, and the same command gets its outcome. "
    "`toolbus calls` lists it, and `toolbus calls cancel ID` stops it."
)


@click.command(cls=options.RemoteCommand)
def tools(remote: Remote) -> None:
    """List the tools that a bridge offers."""
    from toolbus_cli import mcp_client

    health = remote.ask("GET", "/healthz")
    found = mcp_client.list_tools(remote)
    if found or remote.as_json:
        remote.show(found, table([[_signature(tool), _summary(tool)] for tool in found]))
    else:
        echo("No tools for this caller. `toolbus worker TARGET` serves some.", err=True)
    for problem in health.get("problems", []):
        echo(f"Problem: {problem}", err=True)
    for warning in health.get("warnings", []):
        echo(f"Warning: {warning}", err=True)


def _signature(tool: dict[str, Any]) -> str:
    schema = tool["inputSchema"]
    required = schema.get("required", [])
    names = [name + "?" * (name not in required) for name in schema.get("properties", {})]
    return f"{tool['name']}({textwrap.shorten(', '.join(names), 40, placeholder=' ...')})"


def _summary(tool: dict[str, Any]) -> str:
    first_paragraph = (tool.get("description") or "").strip().partition("\n\n")[0]
    return textwrap.shorten(first_paragraph, 70, placeholder=" ...")


@click.command(cls=options.RemoteCommand, epilog=_EXAMPLE)
@click.argument("tool")
@click.argument("arguments", default="{}", metavar="[JSON]")
@click.option("--key", metavar="TEXT", help="An idempotency key: a repeat gets the first outcome.")
@click.option("--version", metavar="RANGE", help="A SemVer range, such as ^1.4.")
@click.option("--wait", is_flag=True, help="If it needs an approver, wait for the decision.")
@click.option("--whole", is_flag=True, help="Get all of a result that max_result would cut.")
def call(
    remote: Remote,
    tool: str,
    arguments: str,
    key: str | None,
    version: str | None,
    wait: bool,
    whole: bool,
) -> None:
    """Call a tool with a JSON object of arguments ("-" reads it from stdin).

    Exits with 1 if the result is an error.
    """
    try:
        parsed = json.loads(sys.stdin.buffer.read() if arguments == "-" else arguments)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"The arguments are not JSON ({error}). {_EXAMPLE}") from None
    if not isinstance(parsed, dict):
        raise click.UsageError("""The arguments must be a JSON object, as in '{"name": "Ada"}'.""")
    from toolbus_cli import mcp_client

    meta: dict[str, Any] = {"toolbus/idempotency-key": key, "toolbus/version": version}
    meta["toolbus/approval-wait-seconds"] = _LONGEST_APPROVAL if wait else 0
    meta["toolbus/whole-result"] = whole or None
    meta = {name: value for name, value in meta.items() if value is not None}
    remote.ask("GET", "/healthz")  # Its errors say best why a bridge cannot be reached.
    try:
        echo_result(mcp_client.call_tool(remote, tool, parsed, meta), remote.as_json)
    except KeyboardInterrupt:
        echo(_GOES_ON, err=True)
        raise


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
    echo(record_table(found, *_VERSION_COLUMNS) or nothing)
    said = "{tool} {version} is called by {caller}: {count}, the last at {last}"
    for each in found:
        for caller in each["callers"]:
            count = counted(caller["calls"], "call")
            echo(visible(said.format_map(each | caller | {"count": count})))
    return None
