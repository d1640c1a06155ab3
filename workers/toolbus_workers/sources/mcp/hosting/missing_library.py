"""What to do about a server that is written for a library which the worker does not have."""

import json
import shlex
import sys
from pathlib import Path

from toolbus_workers.sources.mcp.hosting.servers import is_server


def explain(error: Exception, said: str, location: str) -> str:
    """`said` is all that there is to say of any other error."""
    module = (error.name or "") if isinstance(error, ImportError) else ""
    if module == "fastmcp" and isinstance(error, ModuleNotFoundError):
        install = f"{shlex.quote(sys.executable)} -m pip install fastmcp"
        return f"FastMCP is not installed beside toolbus. Run `{install}`, or {_mount(location)}"
    older = "it is written for version 1 of the MCP SDK, and toolbus runs on version 2."
    if module.startswith("mcp.server.fastmcp") or (module == "mcp.server" and "'FastMCP'" in said):
        port = "Import MCPServer from mcp.server.mcpserver in place of FastMCP"
        return f"{older} {port}, or {_mount(location)}"
    lacks_a_method = isinstance(error, AttributeError) and is_server(error.obj)
    if module.partition(".")[0] == "mcp" or lacks_a_method:
        return f"{said} Perhaps {older} Port it, or {_mount(location)}"
    return said


def _mount(location: str) -> str:
    args = [str(Path(location).resolve())] if location.endswith(".py") else ["-m", location]
    entry = {"command": "/path/to/its/python", "args": args, "prefix": ""}
    file = json.dumps({"mcpServers": {"server": entry}}, ensure_ascii=False)
    return f"keep it in its own environment, and give toolbus this as mcp.json: {file}"
