"""What a Python function can return, as the content of an MCP result."""

import base64
import contextlib
import mimetypes
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from toolbus_workers.model.tool import UnusableResultError
from toolbus_workers.sources.python.hints.members import is_kind_of
from toolbus_workers.sources.python.hints.schemas import encode_model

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


@contextlib.contextmanager
def encoding() -> Iterator[None]:
    """Blames the function's result for what cannot be encoded inside the block."""
    try:
        yield
    except (TypeError, ValueError, RecursionError, NotImplementedError) as error:
        raise UnusableResultError(f"its result is not JSON ({error})") from None


def block(item: Any) -> dict[str, Any]:
    if isinstance(item, str):
        return {"type": "text", "text": item}
    if isinstance(item, Image):
        data = base64.b64encode(item.data).decode()
        return {"type": "image", "data": data, "mimeType": item.mime_type}
    if is_content(type(item)):
        return dict(item.model_dump(mode="json", by_alias=True, exclude_none=True))
    return {"type": "text", "text": encode(item).decode()}
