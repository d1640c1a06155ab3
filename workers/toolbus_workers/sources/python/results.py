"""What a Python function can return, as the content of an MCP result."""

import base64
import functools
import mimetypes
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import msgspec

from toolbus_workers.model.tool import UnusableResultError
from toolbus_workers.sources.python.hints.members import is_kind_of, is_sdks
from toolbus_workers.sources.python.hints.schemas import encode_other

_CONVERTERS = {
    "Image": "to_image_content",
    "Audio": "to_audio_content",
    "File": "to_resource_content",
}
"""The SDK's and FastMCP's classes for media, and how each becomes a content block."""
_BLOCKS = ("TextContent", "ImageContent", "AudioContent", "ResourceLink", "EmbeddedResource")
encode = msgspec.json.Encoder(enc_hook=encode_other).encode


@dataclass(frozen=True)
class Media:
    data: bytes
    mime_type: str = "application/octet-stream"

    def __post_init__(self) -> None:
        # The SDK's classes take a format, such as "png", in this place.
        if "/" not in self.mime_type and (known := mimetypes.guess_type(f"a.{self.mime_type}")[0]):
            object.__setattr__(self, "mime_type", known)

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        return cls(Path(path).read_bytes(), mimetypes.guess_type(path)[0] or cls.mime_type)


@dataclass(frozen=True)
class Image(Media):
    """Return one from a tool, alone or in a list with text and other media."""

    mime_type: str = "image/png"


@dataclass(frozen=True)
class Audio(Media):
    """Return one from a tool, alone or in a list with text and other media."""

    mime_type: str = "audio/wav"


@dataclass(frozen=True)
class File(Media):
    """Return one from a tool, and the caller gets it as an embedded resource."""

    name: str = "file"

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        return replace(super().from_file(path), name=Path(path).name)


def is_result(kind: object) -> bool:
    """Whether this is the class of a whole MCP result: the SDK's, or FastMCP's."""
    return is_kind_of(kind, "mcp", "CallToolResult") or is_kind_of(kind, "fastmcp", "ToolResult")


def is_content(kind: object) -> bool:
    return isinstance(kind, type) and _is_content(kind)


@functools.lru_cache(maxsize=1024)
def _is_content(kind: type) -> bool:
    is_block = issubclass(kind, Media) or is_kind_of(kind, "mcp", *_BLOCKS)
    return is_block or _converter(kind) is not None


def _converter(kind: object) -> str | None:
    return next((method for name, method in _CONVERTERS.items() if is_sdks(kind, name)), None)


_NOT_JSON = (TypeError, ValueError, RecursionError, NotImplementedError)


class Encoding:
    """Blames the function's result for what cannot be encoded inside a `with` block."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, _NOT_JSON):
            raise UnusableResultError(f"its result is not JSON ({error})") from None


def block(item: Any) -> dict[str, Any]:
    if isinstance(item, str):
        return {"type": "text", "text": item}
    if isinstance(item, Media):
        data = base64.b64encode(item.data).decode()
        if isinstance(item, File):
            file = {"uri": f"file:///{quote(item.name)}", "mimeType": item.mime_type, "blob": data}
            return {"type": "resource", "resource": file}
        kind = "audio" if isinstance(item, Audio) else "image"
        return {"type": kind, "data": data, "mimeType": item.mime_type}
    if converter := _converter(type(item)):
        item = getattr(item, converter)()
    if is_content(type(item)):
        return dict(item.model_dump(mode="json", by_alias=True, exclude_none=True))
    return {"type": "text", "text": encode(item).decode()}
