"""FastMCP's server for a REST API, at its fastest settings. It runs in FastMCP's environment.

fastmcp_openapi.py PORT DOCUMENT URL
"""

import json
import sys
from pathlib import Path

import fastmcp
import httpx2
import uvicorn
import uvloop


async def serve(port: str, document: str, url: str) -> None:
    fastmcp.settings.check_for_updates = "off"
    fastmcp.settings.telemetry_mode = "off"
    # The pool scans its connections for each request, and this API answers at once, so few are
    # faster than the default or than no limit.
    limits = httpx2.Limits(max_connections=4)
    async with httpx2.AsyncClient(
        base_url=url, limits=limits, timeout=None, trust_env=False
    ) as api:
        server = fastmcp.FastMCP.from_openapi(
            json.loads(Path(document).read_bytes()),
            api,
            validate_output=False,
            forward_client_headers=False,
            dereference_schemas=False,
        )
        config = uvicorn.Config(
            server.http_app(json_response=True, stateless_http=True),
            host="127.0.0.1",
            port=int(port),
            http="httptools",
            access_log=False,
            log_level="warning",
        )
        await uvicorn.Server(config).serve()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
