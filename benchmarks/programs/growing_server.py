"""A stdio MCP server that lists the tools in a JSON file, and one more after each call of `grow`.

Every tool answers with its argument `text`. For `grow`, that is the name of the new tool.
"""

import json
import sys
from pathlib import Path
from typing import Any

TAKES_TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


def send(**message: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(tools: list[dict[str, Any]], method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        about = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "grow", "version": "1"}}
        return {"result": about | {"capabilities": {"tools": {"listChanged": True}}}}
    if method == "tools/list":
        return {"result": {"tools": tools}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "Method not found"}}
    text = params["arguments"]["text"]
    if params["name"] == "grow":
        tools.append({"name": text, "description": "Return the text.", "inputSchema": TAKES_TEXT})
        send(method="notifications/tools/list_changed")
    return {"result": {"content": [{"type": "text", "text": text}]}}


if __name__ == "__main__":
    listed = [
        {"name": "grow", "inputSchema": TAKES_TEXT},
        *json.loads(Path(sys.argv[1]).read_text()),
    ]
    for request in map(json.loads, sys.stdin):
        if "id" in request and "method" in request:
            send(id=request["id"], **answer(listed, request["method"], request.get("params", {})))
