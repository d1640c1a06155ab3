"""The three tools that a caller in search mode is listed."""

from typing import Any

SEARCH, DESCRIBE, CALL = "search_tools", "describe_tool", "call_tool"
DEFAULT_LIMIT = 5

_NAME = {"type": "string", "maxLength": 128, "description": f"The name that {SEARCH} gave."}
_ONLY_READS = {"readOnlyHint": True, "openWorldHint": False}


def _taking(required: str, **properties: object) -> dict[str, Any]:
    closed = {"required": [required], "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


LISTINGS: dict[str, dict[str, Any]] = {
    SEARCH: {
        "name": SEARCH,
        "description": (
            "Find tools for a task. You have many more tools than are listed here, so search "
            "before you conclude that something cannot be done. It matches words, not meanings: "
            f"if nothing fits, try synonyms. Then use {DESCRIBE} and {CALL}."
        ),
        "inputSchema": _taking(
            "query",
            query={
                "type": "string",
                "maxLength": 500,
                "description": 'The action and what it acts on, such as "create github issue".',
            },
            limit={
                "type": "integer",
                "minimum": 1,
                "maximum": 50,
                "default": DEFAULT_LIMIT,
                "description": "The most tools to return.",
            },
        ),
        "annotations": _ONLY_READS,
    },
    DESCRIBE: {
        "name": DESCRIBE,
        "description": (
            "Get a tool's whole description and the JSON Schema of its arguments. "
            "Use it before you call a tool for the first time."
        ),
        "inputSchema": _taking("name", name=_NAME),
        "annotations": _ONLY_READS,
    },
    CALL: {
        "name": CALL,
        "description": f"Run a tool and get its result. Use it for the tools that {SEARCH} finds.",
        "inputSchema": _taking(
            "name",
            name=_NAME,
            arguments={
                "type": "object",
                "additionalProperties": True,
                "default": {},
                "description": f"The tool's arguments, as {DESCRIBE} gives them. Not a string.",
            },
        ),
    },
}
