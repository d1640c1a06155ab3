"""A FastMCP proxy for a stdio server, at its fastest settings. It runs in FastMCP's environment.

fastmcp_proxy.py PORT COMMAND [ARGUMENT...]
"""

import sys

import fastmcp
import uvicorn
import uvloop
from fastmcp.client.transports import StdioTransport
from fastmcp.server.providers.proxy import ProxyProvider


async def serve(port: str, command: str, *arguments: str) -> None:
    fastmcp.settings.check_for_updates = "off"
    fastmcp.settings.telemetry_mode = "off"
    async with fastmcp.Client(StdioTransport(command, list(arguments))) as upstream:
        # All calls share the one session. This is `create_proxy` without its middleware.
        provider = ProxyProvider(lambda: upstream)
        proxy = fastmcp.FastMCP(providers=[provider], dereference_schemas=False)
        config = uvicorn.Config(
            proxy.http_app(json_response=True, stateless_http=True),
            host="127.0.0.1",
            port=int(port),
            http="httptools",
            access_log=False,
            log_level="warning",
        )
        await uvicorn.Server(config).serve()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
