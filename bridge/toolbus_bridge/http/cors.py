"""The CORS headers with which a web page can be an MCP client. The admin API never has them."""

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from toolbus_bridge.http.challenge import METADATA
from toolbus_bridge.mcp.endpoint import SESSION_HEADER

CORS_PATHS = frozenset(("/mcp", METADATA, f"{METADATA}/mcp"))


def with_cors(app: ASGIApp) -> ASGIApp:
    """For requests whose Origin the guard has allowed.

    Credentials are not allowed, so a page cannot use the browser's client certificate.
    """
    return CORSMiddleware(
        app,
        allow_origin_regex=".*",
        allow_methods=("GET", "POST", "DELETE"),
        allow_headers=["*"],  # Each tool can name `Mcp-Param-*` headers of its own.
        allow_private_network=True,
        expose_headers=(SESSION_HEADER, "www-authenticate", "retry-after"),
    )
