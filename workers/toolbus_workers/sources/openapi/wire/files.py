"""A file that a caller gives as text."""

import base64
import mimetypes
import re
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote, unquote_to_bytes

from toolbus_workers.model.tool import InvalidArgumentsError
from toolbus_workers.sources.openapi.wire import media

HOW_TO_GIVE = "base64, or a URL: data:image/png;name=a.png;base64,iVBO... or data:text/plain,Hello"
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?((?:;[^;,]*+)*+),", re.ASCII)
_PATH = re.compile(r"/[A-Za-z]{3,12}/[\w/-]{1,100}")
"""Some paths are valid base64. A real file is longer."""


class File(NamedTuple):
    name: str
    content: bytes
    media_type: str


def is_data_url(value: object) -> bool:
    return isinstance(value, str) and bool(_DATA_URL.match(value))


def file_of(given: str, field: str, declared_type: str) -> File:
    """Raises InvalidArgumentsError."""
    url = _DATA_URL.match(given)
    options, data = (url[2], given[url.end() :]) if url else (";base64", given)
    try:
        content = _decoded(data) if options.endswith(";base64") else unquote_to_bytes(data)
    except ValueError:
        raise InvalidArgumentsError(f"{field}: a file must be {HOW_TO_GIVE}") from None
    named = re.search(r";(?:file)?name=([^;]{1,255})", options)
    name = unquote(named[1]) if named else ""
    by_name = mimetypes.types_map.get(PurePosixPath(name).suffix.lower())
    media_type = (url and url[1]) or by_name or media.exact(declared_type, "")
    # Many services go by the extension.
    name = name or field + (mimetypes.guess_extension(media_type) or "")
    return File(name, content, media_type or media.BYTES)


def _decoded(data: str) -> bytes:
    """Strictly, since a lenient decoder makes bytes of any words."""
    digits = data.strip().replace("\r", "").replace("\n", "").replace("-", "+").replace("_", "/")
    content = base64.b64decode(digits.ljust(len(digits) + -len(digits) % 4, "="), validate=True)
    last_group = base64.b64encode(content[len(content) // 3 * 3 :]).decode().rstrip("=")
    if _PATH.fullmatch(data) or not digits.rstrip("=").endswith(last_group):
        raise ValueError
    return content
