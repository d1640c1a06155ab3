"""Whether a request passes every check that the SDK would make."""

import functools
from collections.abc import Mapping
from typing import Any

import msgspec
from mcp.shared import inbound
from mcp_types import methods
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.types import Scope

from toolbus.model.envelopes import TOOLS_CALL
from toolbus_bridge.mcp.front import Front
from toolbus_bridge.mcp.revisions import is_modern
from toolbus_bridge.mcp.sdk_server import METHODS
from toolbus_bridge.model.client import Client
from toolbus_bridge.model.request import USUAL_PARAMS

_ROUTING = (inbound.MCP_PROTOCOL_VERSION_HEADER, inbound.MCP_METHOD_HEADER, inbound.MCP_NAME_HEADER)
_LONGEST_REMEMBERED = 2048


def is_well_formed(message: dict[str, Any], scope: Scope, client: Client, front: Front) -> bool:
    method, params, headers = message["method"], message.get("params"), client.headers
    is_request = message.get("jsonrpc") == "2.0" and type(message.get("id")) in (int, str)
    if not is_request or not isinstance(params, dict) or len(message) > 4:
        return False
    if not _passes(client.protocol, method, params, headers):
        return False
    if not is_modern(client):
        return True
    has_repeats = len(headers) < len(scope["headers"])
    if has_repeats and inbound.find_duplicated_routing_header(Headers(scope=scope).items()):
        return False
    if method == TOOLS_CALL and (schema := front.header_schema(client.who, params["name"])):
        arguments = params.get("arguments") or {}
        return not inbound.validate_mcp_param_headers(schema, arguments, Headers(scope=scope))
    return True


def _passes(protocol: str, method: str, params: dict[str, Any], headers: Mapping[str, str]) -> bool:
    """The checks take any object as arguments, and the rest is the same from call to call."""
    if params.keys() <= USUAL_PARAMS and type(params.get("arguments")) is dict:
        routing = [*map(headers.get, _ROUTING)]
        try:
            outline = msgspec.json.encode((protocol, method, {**params, "arguments": {}}, routing))
            if method == TOOLS_CALL and len(outline) <= _LONGEST_REMEMBERED:
                return _check_outline(outline)
        except RecursionError:
            pass  # The path refuses a `_meta` that nests so deeply.
    return _check(protocol, method, params, headers)


@functools.lru_cache(maxsize=1024)
def _check_outline(outline: bytes) -> bool:
    protocol, method, params, routing = msgspec.json.decode(outline)
    headers = dict(zip(_ROUTING, routing, strict=True))
    return _check(protocol, method, params, headers)


def _check(protocol: str, method: str, params: dict[str, Any], headers: Mapping[str, str]) -> bool:
    if protocol not in HANDSHAKE_PROTOCOL_VERSIONS:
        message = {"method": method, "params": params}
        verdict = inbound.classify_inbound_request(message, headers=headers)
        if isinstance(verdict, inbound.InboundLadderRejection):
            return False
    try:
        methods.validate_client_request(method, protocol, params)
        if params.keys() - USUAL_PARAMS or "progressToken" in (params.get("_meta") or ()):
            METHODS[method][0].model_validate(params, by_name=False)
    except ValidationError:
        return False
    return True
