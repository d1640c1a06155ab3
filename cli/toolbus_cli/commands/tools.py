"""`toolbus tools` and `toolbus call`."""

import json
import sys

import click

from toolbus_cli.commands import options
from toolbus_cli.remote import Remote

_EXAMPLE = """Example: toolbus call search '{"query": "refunds"}'"""


@click.command()
@options.remote
def tools(remote: Remote) -> None:
    """List the tools that a bridge offers."""
    from toolbus_cli import mcp_client

    mcp_client.list_tools(remote)


@click.command(epilog=_EXAMPLE)
@click.argument("tool")
@click.argument("arguments", default="{}", metavar="[JSON]")
@click.option("--key", metavar="TEXT", help="An idempotency key: a repeat gets the first outcome.")
@click.option("--version", metavar="RANGE", help="A SemVer range, such as ^1.4.")
@options.remote
def call(remote: Remote, tool: str, arguments: str, key: str | None, version: str | None) -> None:
    """Call a tool with a JSON object of arguments ("-" reads it from stdin).

    Exits with 1 if the result is an error.
    """
    try:
        parsed = json.loads(sys.stdin.read() if arguments == "-" else arguments)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"The arguments are not JSON ({error}). {_EXAMPLE}") from None
    if not isinstance(parsed, dict):
        raise click.UsageError("""The arguments must be a JSON object, as in '{"name": "Ada"}'.""")
    from toolbus_cli import mcp_client

    meta = {"toolbus/idempotency-key": key, "toolbus/version": version}
    mcp_client.call_tool(remote, tool, parsed, {k: v for k, v in meta.items() if v is not None})
