import json

import httpx2

MODERN = "2026-07-28"
TASKS = {
    "io.modelcontextprotocol/clientCapabilities": {
        "extensions": {"io.modelcontextprotocol/tasks": {}}
    }
}
ACCEPT = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
_no_tls = httpx2.create_ssl_context(verify=False)  # Loading certificates takes a while.


def http_client(**options):
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
    return httpx2.AsyncClient(
        timeout=100, verify=_no_tls, trust_env=False, limits=limits, **options
    )


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


def modern(method, params):
    """The headers and body of a 2026-07-28 request."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    headers = ACCEPT | {"MCP-Protocol-Version": MODERN, "Mcp-Method": method}
    if name := params.get("name") or params.get("taskId") or params.get("uri"):
        headers["Mcp-Name"] = name
    params = params | {"_meta": meta | params.get("_meta", {})}
    return headers, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def messages(response):
    if response.headers["content-type"].startswith("text/event-stream"):
        lines = response.content.splitlines()
        return [json.loads(line[5:]) for line in lines if line.startswith(b"data:")]
    return [response.json()]


async def rpc(url, method, params, headers=None):
    """One request on a connection of its own. Returns the JSON-RPC response as it was sent."""
    own, body = modern(method, params)
    async with http_client() as http:
        response = await http.post(url, headers=own | (headers or {}), json=body)
    return messages(response)[-1]


def text(result):
    return result["content"][0]["text"]


def info(result):
    return result["_meta"]["toolbus/call"]


def error_kind(result):
    return info(result).get("error", {}).get("kind")


def as_repeat(result):
    """What a repeat with the same key gets for this result."""
    ours = info(result) | {"repeat": True}
    return result | {"_meta": result["_meta"] | {"toolbus/call": ours}}
