"""The same tools on the official SDK's server, at its fastest settings.

direct_server.py PORT | stdio
"""

import sys

import uvicorn
import uvloop
from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("direct", log_level="WARNING")


# Without structured output the SDK checks no output schema and, like the bus, sends one text block.
@server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
async def echo(text: str) -> str:
    """Return the text."""
    return text


@server.tool(structured_output=False)
async def echo_once(text: str) -> str:
    """Return the text."""
    return text


def serve_http(port: int) -> None:
    uvicorn.run(
        server.streamable_http_app(json_response=True, stateless_http=True),
        host="127.0.0.1",
        port=port,
        loop="uvloop",
        http="httptools",
        access_log=False,
        log_level="warning",
    )


if __name__ == "__main__":
    if sys.argv[1] == "stdio":
        uvloop.run(server.run_stdio_async())
    else:
        serve_http(int(sys.argv[1]))
