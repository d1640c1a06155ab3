"""Single MCP requests to a bridge, in the revision that has no handshake.

The official client takes no tasks, rewrites results, and ends with its first lost connection.
"""

from collections.abc import Mapping
from typing import Any

import httpx2
import msgspec
from mcp_types import CLIENT_CAPABILITIES_META_KEY, PROTOCOL_VERSION_META_KEY

from toolbus_workers.sources.mcp.client.remote.modern_headers import modern_headers

_REVISION = "2026-07-28"
_HEADERS = {"accept": "application/json, text/event-stream", "content-type": "application/json"}


class RpcError(msgspec.Struct):
    code: int
    message: str
    data: Any = None


class Response(msgspec.Struct):
    result: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    """As the bridge wrote it."""
    error: RpcError | None = None


async def send(
    http: httpx2.AsyncClient, method: str, params: dict[str, Any], schemas: Mapping[str, Any] = {}
) -> httpx2.Response:
    """A tool's input schema says which of its arguments go into headers too."""
    meta = {PROTOCOL_VERSION_META_KEY: _REVISION, CLIENT_CAPABILITIES_META_KEY: {}}
    params = params | {"_meta": meta | params.get("_meta", {})}
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = _HEADERS | modern_headers(message, _REVISION, schemas)
    return await http.post("/mcp", content=msgspec.json.encode(message), headers=headers)


def response_in(reply: httpx2.Response) -> Response | None:
    """None if there is none, as from a proxy, or from a bridge that stopped meanwhile."""
    body = reply.content
    if reply.headers.get("content-type", "").startswith("text/event-stream"):
        body = body.rpartition(b"\ndata:")[2].partition(b"\n")[0]
    try:
        response = msgspec.json.decode(body, type=Response)
    except (ValueError, RecursionError):
        return None
    return response if response.result or response.error else None
