"""The server objects of the official SDK and of FastMCP, and which of a file's are served.

Neither library is imported here, so that a worker with only Toolsets does without them.
"""

import re
import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from toolbus.model.bounds import MAX_PAYLOAD
from toolbus.model.errors import SetupError
from toolbus_workers.sources.mcp.server_names import lasting_name

Server = Any
FASTMCP = "fastmcp.server.server"
_CLASSES = {
    "mcp.server.mcpserver": "MCPServer",
    "mcp.server.lowlevel": "Server",
    FASTMCP: "FastMCP",
}
_USUAL_NAMES = ("mcp", "server", "app")
_DEFAULT_NAMES = ("mcp-server", "FastMCP")
_SIGNS = re.compile(
    r"""^[^#\n]*\b(
        (MCPServer|FastMCP)[.\[(]
        | \w*(mcp|server)(\(\))?\.run\w*\(
        | from\ \S+\ import\ .*\bmcp\b
        | from\ mcp\.server\S*\ import\ .*\bServer\b
    )""",
    re.MULTILINE | re.VERBOSE,
)


def seems_to_hold_one(code: str) -> bool:
    return bool(_SIGNS.search(code))


def is_server(value: object) -> bool:
    classes = (getattr(sys.modules.get(module), name, ()) for module, name in _CLASSES.items())
    # isinstance() would wake a lazy proxy, by asking for its class.
    return issubclass(type(value), tuple(classes))


def servers_in(variables: Mapping[str, object]) -> dict[str, Server]:
    return {name: value for name, value in variables.items() if is_server(value)}


def is_run_by(code: str, name: str) -> bool:
    return bool(re.search(rf"(?m)^[^#\n]*\b{name}\.run\w*\b", code))


def chosen(servers: dict[str, Server], code: str, location: str) -> list[Server]:
    """Not simply all, since one may be a part of another, which renames or hides its tools."""
    if len(distinct := list(dict.fromkeys(servers.values()))) < 2:
        return distinct
    names = [name for name in servers if re.search(rf"(?m)^[^#\n]*\b{name}\.\w+_app\(", code)]
    if names := names or [name for name in _USUAL_NAMES if name in servers][:1]:
        return list(dict.fromkeys(servers[name] for name in names))
    targets = " ".join(f"{location}:{name}" for name in servers)
    raise SetupError(f"{location} has several servers. Name those that you want: {targets}")


def given_name(server: Server) -> str:
    """Empty if its author gave it none."""
    return "" if (name := lasting_name(server.name)) in _DEFAULT_NAMES else name


def wants_tokens(server: Server) -> bool:
    return bool(getattr(getattr(server, "settings", server), "auth", None))


def survive_exits(server: Server) -> None:
    """Have a handler that exits fail its request. It would end the file's event loop for good."""

    async def as_error(context: object, below: Callable[[object], Awaitable[object]]) -> object:
        try:
            return await below(context)
        except (KeyboardInterrupt, SystemExit) as error:
            raise RuntimeError(f"the tool raised {type(error).__name__}") from error

    # FastMCP's own `middleware` is of another kind than that of the SDK's server within it.
    innermost: Server = getattr(server, "_mcp_server", server)
    innermost.middleware.append(as_error)


def http_app(server: Server) -> Any:
    """With sessions and streams, whatever the file asks for, since the bus passes both on."""
    from mcp.server.transport_security import TransportSecuritySettings

    options = {
        "json_response": False,
        "stateless_http": False,
        "max_request_body_size": 4 * MAX_PAYLOAD,
    }
    # No browser can reach its socket, so there is no host or origin to check.
    if hasattr(server, "http_app"):
        return server.http_app(path="/mcp", host_origin_protection=False, **options)
    unchecked = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    return server.streamable_http_app(transport_security=unchecked, **options)
