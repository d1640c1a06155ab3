"""The headers in which a request of the newer era repeats parts of its body, for proxies."""

from collections.abc import Mapping
from typing import Any

import msgspec
from mcp.shared import inbound

from toolbus_workers.sources.mcp.client.remote.http import Outgoing

_VERSION = "io.modelcontextprotocol/protocolVersion"


def modern_version(message: Outgoing) -> str | None:
    version = ((message.get("params") or {}).get("_meta") or {}).get(_VERSION)
    return version if isinstance(version, str) else None


def modern_headers(message: Outgoing, version: str, schemas: Mapping[str, Any]) -> dict[str, str]:
    method, params = message["method"], message.get("params") or {}
    headers = {
        inbound.MCP_PROTOCOL_VERSION_HEADER: inbound.encode_header_value(version),
        inbound.MCP_METHOD_HEADER: inbound.encode_header_value(method),
    }
    key = "taskId" if method.startswith("tasks/") else inbound.NAME_BEARING_METHODS.get(method)
    if not isinstance(name := params.get(key), str):
        return headers
    headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
    schema = schemas.get(name) if method == "tools/call" else None
    mirrored = inbound.x_mcp_header_map(schema)
    if mirrored and not inbound.find_invalid_x_mcp_header(schema):
        arguments = msgspec.json.decode(msgspec.json.encode(params.get("arguments", {})))
        if isinstance(arguments, dict):
            headers |= inbound.mcp_param_headers(mirrored, arguments)
    return headers
