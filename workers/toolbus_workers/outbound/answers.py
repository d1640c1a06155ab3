"""A service's answer as the result of a tool."""

from typing import Any

import msgspec

from toolbus_workers.model.tool import ToolAnswer


def json_answer(json: bytes, *more: dict[str, Any], is_error: bool = False) -> ToolAnswer:
    """Valid JSON as data, and as text for the clients that show a model nothing else.

    `more` are further content blocks. The JSON is not parsed, so its numbers stay exact.
    """
    content = [{"type": "text", "text": json.decode()}, *more]
    result = {"content": content, "structuredContent": msgspec.Raw(json), "isError": is_error}
    return ToolAnswer(msgspec.json.encode(result), is_error)
