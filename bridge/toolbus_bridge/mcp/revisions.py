"""What differs between MCP's revisions in results, errors and listings."""

from typing import Any

from mcp import MCPError
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, SERVER_INFO_META_KEY, URL_ELICITATION_REQUIRED
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolbus import __version__
from toolbus.model.envelopes import TOOLS_CALL
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.model import results
from toolbus_bridge.model.client import Client
from toolbus_bridge.model.replies import Answer, InputNeeded

RESOURCE_NOT_FOUND = -32002
"""Before 2026-07-28."""
SERVER_META = {SERVER_INFO_META_KEY: {"name": "toolbus", "version": __version__}}
_NEWER_FIELDS = ("resultType", "ttlMs", "cacheScope")


def is_modern(client: Client) -> bool:
    """Whether it speaks 2026-07-28 or later, which have no handshake and no session."""
    return client.protocol in MODERN_PROTOCOL_VERSIONS


def result_for(client: Client, reply: Answer | InputNeeded) -> dict[str, Any]:
    if isinstance(reply, InputNeeded) or is_modern(client):
        return modern_result(reply)
    result = results.render(reply)
    if reply.call.method != TOOLS_CALL:
        return {key: value for key, value in result.items() if key not in _NEWER_FIELDS}
    result.pop("resultType", None)
    # Older clients take only objects as structured results.
    structured = result.get("structuredContent")
    if structured is not None and (
        reply.may_be_no_object or not results.starts_with(structured, b"{n")
    ):
        result["structuredContent"] = {"result": structured}
    return result


def modern_result(reply: Answer | InputNeeded) -> dict[str, Any]:
    try:
        result = results.render(reply)
    except MCPError as error:
        raise _modern_error(reply.call.method, error) from None
    if isinstance(reply, Answer) and reply.call.method == "resources/read":
        result = {"ttlMs": 0, "cacheScope": "private"} | result
    result["_meta"] |= SERVER_META
    if isinstance(reply, Answer):
        result["resultType"] = "complete"  # An older server may have written null there.
    return result


def own_result(client: Client, result: dict[str, Any]) -> dict[str, Any]:
    """A tool result that the bridge has made itself."""
    return (
        result | {"resultType": "complete", "_meta": SERVER_META} if is_modern(client) else result
    )


def not_found_code(client: Client) -> int:
    return INVALID_PARAMS if is_modern(client) else RESOURCE_NOT_FOUND


def listing_for(client: Client, tool: CatalogEntry, listing: dict[str, Any]) -> dict[str, Any]:
    if not tool.wraps_result or is_modern(client):
        return listing
    inner = _moved(listing["outputSchema"])
    outer = {"type": "object", "properties": {"result": inner}, "required": ["result"]}
    dialect = {"$schema": inner.pop("$schema")} if "$schema" in inner else {}
    return listing | {"outputSchema": dialect | outer}


def _modern_error(method: str, error: MCPError) -> MCPError:
    """2026-07-28 forbids sending two codes that older servers still give."""
    if error.code not in (RESOURCE_NOT_FOUND, URL_ELICITATION_REQUIRED):
        return error
    is_missing = error.code == RESOURCE_NOT_FOUND and method.startswith("resources/")
    return MCPError(INVALID_PARAMS if is_missing else INTERNAL_ERROR, error.message, error.data)


def _moved(schema: Any) -> Any:
    """A schema whose references still work once it stands under `properties.result`."""
    if isinstance(schema, list):
        return [_moved(item) for item in schema]
    if not isinstance(schema, dict) or "$id" in schema:
        return schema.copy() if isinstance(schema, dict) else schema
    moved = {key: _moved(item) for key, item in schema.items()}
    reference = schema.get("$ref")
    if isinstance(reference, str) and (reference == "#" or reference.startswith("#/")):
        moved["$ref"] = f"#/properties/result{reference[1:]}"
    return moved
