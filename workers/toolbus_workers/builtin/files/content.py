"""A file's bytes as text or an image, and back."""

import base64
import re
from contextlib import suppress
from typing import Literal

from frostwork.encoding import bom_encoding

from toolbus import ToolError
from toolbus_workers import Image

# A list, because Python also has codecs that are no character sets and take minutes on a file.
Encoding = Literal[
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "latin-1",
    "cp1250",
    "cp1251",
    "cp1252",
    "gb18030",
    "big5",
    "shift_jis",
    "euc-kr",
    "base64",
]

_IMAGES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def decode(data: bytes, encoding: Encoding) -> str | Image:
    if encoding == "base64":
        return base64.b64encode(data).decode()
    if (text := _as_text(data, encoding)) is not None:
        return text
    for mime_type, signature in _IMAGES.items():
        if re.match(signature, data):
            return Image(data, mime_type)
    raise ToolError(
        f"This file of {len(data)} bytes is not {encoding} text. If it is "
        'text, give its `encoding`, such as "cp1252" or "gb18030". For its bytes, give "base64".'
    )


def encode(content: str, encoding: Encoding) -> bytes:
    try:
        if encoding == "base64":
            return base64.b64decode(content.encode().translate(None, b" \t\r\n"), validate=True)
        return content.encode(encoding)
    except ValueError as error:
        raise ToolError(f"Nothing was written: the content is not {encoding} ({error}).") from None


def encode_like(old: bytes, content: str) -> bytes:
    """Store the content as the file that it replaces is stored, which other programs rely on."""
    if _as_text(old, "utf-8") is None:
        raise ToolError(
            "Nothing was written: the file that is there is not utf-8 text. Give the `encoding` "
            'that you read it with to keep that, or "utf-8" to convert it.'
        )
    marked_as, length = bom_encoding(old) or ("utf-8", 0)
    if not length:
        return content.encode()
    return old[:length] + content.removeprefix("\ufeff").encode(marked_as)


def _as_text(data: bytes, encoding: Encoding) -> str | None:
    """A wrong guess would garble the text unnoticed, so only a byte order mark overrules UTF-8."""
    mark = bom_encoding(data) if encoding == "utf-8" else None
    with suppress(UnicodeError):
        if "\0" not in (text := data.decode(mark[0] if mark else encoding)):
            return text.removeprefix("\ufeff")
    return None


def page_of(text: str, offset: int, max_chars: int) -> str:
    if offset > len(text):
        raise ToolError(f"The offset is past the end: the file has {len(text)} characters.")
    end = offset + max_chars
    if end >= len(text):
        return text[offset:]
    # End with a whole line, if that leaves at least half a page.
    end = text.rfind("\n", offset + max_chars // 2, end) + 1 or end
    rest = f"[Cut at character {end} of {len(text)}. Call again with offset={end} for the rest.]"
    return f"{text[offset:end]}\n{rest}"
