"""The echo tool on a stdio server that is never the limit, since it uses no MCP library.

It speaks revision 2025-11-25, and answers each request as soon as it has read it.
"""

import sys
from typing import Any

import msgspec

HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "quick", "version": "1.0.0"},
}
ECHO = {
    "name": "echo",
    "description": "Return the text.",
    "inputSchema": {
        "type": "object",
        "properties": {"text": {"type": "string"}},
        "required": ["text"],
    },
    "annotations": {"readOnlyHint": True},
}


def reply_to(method: str, params: dict[str, Any]) -> dict[str, Any]:
    match method, params:
        case "tools/call", {"name": "echo", "arguments": {"text": str(text)}}:
            return {"result": {"content": [{"type": "text", "text": text}]}}
        case "tools/call", {"name": "echo"}:
            said = {"type": "text", "text": "The text must be a string."}
            return {"result": {"content": [said], "isError": True}}
        case "tools/call", _:
            return {"error": {"code": -32602, "message": "Unknown tool"}}
        case "tools/list", _:
            return {"result": {"tools": [ECHO]}}
        case "initialize", _:
            return {"result": HELLO}
        case "ping", _:
            return {"result": {}}
    return {"error": {"code": -32601, "message": "Method not found"}}


def serve() -> None:
    for line in sys.stdin.buffer:
        message = msgspec.json.decode(line)
        if "id" in message:
            reply = reply_to(message["method"], message.get("params", {}))
            answer = msgspec.json.encode({"jsonrpc": "2.0", "id": message["id"], **reply})
            sys.stdout.buffer.write(answer + b"\n")
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
