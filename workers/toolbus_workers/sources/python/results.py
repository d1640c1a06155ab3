"""A Python function's return value, as an MCP result."""

import base64
import contextlib
import mimetypes
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from toolbus.model.bounds import MAX_DEPTH, too_deep
from toolbus.model.schemas import Schema
from toolbus_workers.model.tool import ToolAnswer, UnusableResultError
from toolbus_workers.sources.python.hints.members import is_a, is_kind_of
from toolbus_workers.sources.python.hints.schemas import encode_model

if TYPE_CHECKING:
    from toolbus_workers.sources.python.returns import Returns

_PLAIN = frozenset({str, dict, list, int, float, bool, type(None)})
_BLOCKS = ("TextContent", "ImageContent", "AudioContent", "ResourceLink", "EmbeddedResource")
encode = msgspec.json.Encoder(enc_hook=encode_model).encode


@dataclass(frozen=True)
class Image:
    """Return one from a tool, alone or in a list with text and other images."""

    data: bytes
    mime_type: str = "image/png"

    @classmethod
    def from_file(cls, path: str | Path) -> "Image":
        return cls(Path(path).read_bytes(), mimetypes.guess_type(path)[0] or cls.mime_type)


def is_result(kind: object) -> bool:
    """Whether this is the class of a whole MCP result: the SDK's, or FastMCP's."""
    return is_kind_of(kind, "mcp", "CallToolResult") or is_kind_of(kind, "fastmcp", "ToolResult")


def is_content(kind: object) -> bool:
    return is_kind_of(kind, __name__, "Image") or is_kind_of(kind, "mcp", *_BLOCKS)


def result(value: object, returns: "Returns", schema: Schema | None) -> ToolAnswer:
    with encoding():
        fields = _result(value, returns, schema)
        return ToolAnswer(encode(fields), is_error=fields["isError"])


@contextlib.contextmanager
def encoding() -> Iterator[None]:
    """Blames the function's result for what cannot be encoded inside the block."""
    try:
        yield
    except (TypeError, ValueError, RecursionError, NotImplementedError) as error:
        raise UnusableResultError(f"its result is not JSON ({error})") from None


def _result(value: Any, returns: "Returns", schema: Schema | None) -> dict[str, Any]:
    if type(value) not in _PLAIN:
        if is_result(type(value)):
            return _own_result(value, returns, schema)
        if is_a(value, "mcp", "InputRequiredResult"):
            raise UnusableResultError("it returned an InputRequiredResult; ask with ctx.elicit")
    value = returns.checked(value)
    if schema is None:
        if value is None:
            return {"content": [], "isError": False}
        if isinstance(value, str) or is_content(type(value)):
            return {"content": [block(value)], "isError": False}
        if isinstance(value, list | tuple) and any(map(is_content, set(map(type, value)))):
            return {"content": [block(item) for item in value], "isError": False}
    json = _structured(returns.written(value), schema)
    content = [block(json.decode())]
    return {"content": content, "structuredContent": msgspec.Raw(json), "isError": False}


def _own_result(value: Any, returns: "Returns", schema: Schema | None) -> dict[str, Any]:
    is_error, data = bool(getattr(value, "is_error", False)), value.structured_content
    fields = {"content": [block(each) for each in value.content], "isError": is_error}
    if schema and not is_error:
        data = returns.written(returns.checked(data))
        fields["structuredContent"] = msgspec.Raw(_structured(data, schema))
    elif data is not None:
        fields["structuredContent"] = msgspec.Raw(_structured(data, None))
    return fields | ({"_meta": value.meta} if value.meta else {})


def _structured(value: object, schema: Schema | None) -> bytes:
    json = encode(value)
    plain = msgspec.json.decode(json)
    if too_deep(plain):
        raise UnusableResultError(f"its result nests more than {MAX_DEPTH} levels deep")
    # Clients reject a result that breaks the listed schema, without saying whose fault it is.
    if schema and (problems := schema.problems(plain)):
        raise UnusableResultError(f"its result does not fit its return type ({problems})")
    return json


def block(item: Any) -> dict[str, Any]:
    if isinstance(item, str):
        return {"type": "text", "text": item}
    if isinstance(item, Image):
        data = base64.b64encode(item.data).decode()
        return {"type": "image", "data": data, "mimeType": item.mime_type}
    if is_content(type(item)):
        return dict(item.model_dump(mode="json", by_alias=True, exclude_none=True))
    return {"type": "text", "text": encode(item).decode()}
