"""The arguments and the result of `ctx.call`, as a Python function has them."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec

from toolbus.model.names import TOOL_NAME
from toolbus_workers.model.tool import blocks_of, texts_of
from toolbus_workers.sources.python.results import encode

_MAX_STEP = 200


def encoded(tool: object, arguments: object, step: object) -> bytes:
    """Raises TypeError or ValueError, as for any other slip in the function's code."""
    if not (isinstance(tool, str) and TOOL_NAME.fullmatch(tool)):
        raise ValueError(f"ctx.call takes the name of a tool, not {tool!r:.200}")
    is_a_name = isinstance(step, str) and step.isprintable() and 0 < len(step) <= _MAX_STEP
    if not (step is None or is_a_name):
        raise ValueError(f"a step is named by 1 to {_MAX_STEP} printable characters")
    if not (arguments is None or isinstance(arguments, Mapping)):
        raise TypeError(f"ctx.call takes a dict of arguments, not a {type(arguments).__name__}")
    return encode(dict(arguments or {}))


async def value_of(make: Callable[[], Awaitable[bytes]]) -> Any:
    result = msgspec.json.decode(await make())
    if "structuredContent" in result:
        return result["structuredContent"]
    texts = texts_of(blocks := blocks_of(result))
    if len(texts) < len(blocks):
        return blocks
    return "\n".join(texts) if texts else None
