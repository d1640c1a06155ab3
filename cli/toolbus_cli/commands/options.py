"""The options that several commands take."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from toolbus_cli.remote import Remote

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
PORT = click.IntRange(1, 65535)
TARGETS = """A TARGET is a Python file or module with a Toolset, or with a server of the MCP SDK or
FastMCP (tools.py, server.py:mcp, package.module), a host's file of servers (mcp.json), the file
or URL of an OpenAPI document (pets.yaml), or the word builtin, for the config's [builtin.*]
tools."""


def option(name: str, text: str, **settings: Any) -> Decorator:
    """An option that can also be given as TOOLBUS_<NAME>."""
    variable = f"TOOLBUS_{name.removeprefix('--').replace('-', '_').upper()}"
    return click.option(
        name, help=text, envvar=variable, show_envvar=True, show_default=True, **settings
    )


def timeout(default: int, text: str) -> Decorator:
    seconds = click.IntRange(1, 3600)
    return click.option(
        "--timeout", default=default, type=seconds, show_default=True, metavar="SECONDS", help=text
    )


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


nats = option(
    "--nats",
    "The broker; for a cluster, URLs with commas.",
    default="nats://127.0.0.1:4222",
    metavar="URL",
)
config = option(
    "--config", "Settings. [default: ./toolbus.toml, if any]", type=Path, metavar="FILE"
)
namespace = option(
    "--namespace", "Keeps buses on one broker apart.", default="toolbus", metavar="NAME"
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
server = together(
    namespace,
    config,
    option(
        "--log-level",
        "The least severe log lines to show.",
        default="info",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    ),
)
port = click.option("--port", default=8700, type=PORT, show_default=True, help="The HTTP port.")
_CREDENTIALS = (
    option("--token", "A bearer token to send.", metavar="TOKEN"),
    option("--tls-ca", "The authority of the bridge's certificate.", type=Path, metavar="FILE"),
    option("--tls-cert", "A client certificate to present.", type=Path, metavar="FILE"),
    option("--tls-key", "Its key, if that is in another file.", type=Path, metavar="FILE"),
)
credentials = together(*_CREDENTIALS)
_url = option("--url", "The bridge.", default="http://127.0.0.1:8700", metavar="URL")


class RemoteCommand(click.Command):
    """It also takes the options that name a bridge, which its function gets as `remote`."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        for add_option in (_url, *_CREDENTIALS, as_json):
            add_option(self)

    def invoke(self, ctx: click.Context) -> Any:
        given = {field.name: ctx.params.pop(field.name) for field in dataclasses.fields(Remote)}
        ctx.params["remote"] = Remote(**given)
        return super().invoke(ctx)


class RemoteGroup(click.Group):
    command_class = RemoteCommand
