"""The argument `body`, as the bytes and the media type that an operation declares."""

import base64
import mimetypes
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import unquote

import httpx2
import msgspec

from toolbus_workers.model.tool import InvalidArgumentsError
from toolbus_workers.sources.openapi.document.document import Json, items, table, text
from toolbus_workers.sources.openapi.schemas.shapes import Shapes, Use
from toolbus_workers.sources.openapi.wire import media
from toolbus_workers.sources.openapi.wire.media import Form
from toolbus_workers.sources.openapi.wire.styles import Style, query_of, spelled

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?((?:;[^;,]*)*);base64,", re.ASCII)
_HOW_TO_GIVE_A_FILE = "base64, or a URL such as data:image/png;name=cat.png;base64,iVBOR..."
_Part = tuple[str, tuple[str | None, bytes, str | None]]


class _File(NamedTuple):
    name: str
    content: bytes
    media_type: str


class Body:
    def __init__(self, written: Json, shapes: Shapes) -> None:
        """`written` is the operation's `requestBody`."""
        content = table(written.get("content")) or {media.JSON: {}}
        self._type = min(content, key=lambda each: media.form_of(each).value)
        self._form, chosen = media.form_of(self._type), table(content[self._type])
        self._encodings = table(chosen.get("encoding"))
        self.is_required = written.get("required") is True
        use = shapes.use(chosen.get("schema"), name="Body")
        if self._form is Form.ANY or (self._form is Form.JSON and use.shape.is_file):
            self._form = Form.BYTES if use.shape.is_file else Form.JSON
        if "*" in self._type and self._form is Form.JSON:
            self._type = media.JSON
        self._files = set(_file_fields(use)) if self._form is Form.MULTIPART else set()
        said = text(written.get("description")) or use.notes.get("description", "")
        self.use, hint = self._as_argument(use, shapes)
        if said := f"{said.strip():.1000} {hint}".strip():
            self.use = replace(self.use, notes=self.use.notes | {"description": said})

    def _as_argument(self, use: Use, shapes: Shapes) -> tuple[Use, str]:
        """The argument's schema, and what a model must be told beside it."""
        if self._form is Form.BYTES:
            return shapes.use({"type": "file"}), f"Give {self._type} as {_HOW_TO_GIVE_A_FILE}"
        if self._form is Form.TEXT:
            is_text = use.shape.keywords.get("type") == "string" and not use.shape.is_file
            fields = f", with the fields {', '.join(use.properties):.500}" * bool(use.properties)
            text_use = use if is_text else shapes.use({"type": "string"})
            return text_use, f"Give {self._type} as text{fields}."
        files = ", ".join(sorted(self._files))
        return use, f"Give a file ({files}) as {_HOW_TO_GIVE_A_FILE}" if files else ""

    def encoded(self, value: Any) -> tuple[str, bytes]:
        """The Content-Type and the bytes. Raises InvalidArgumentsError."""
        if self._form is Form.JSON:
            return self._type, msgspec.json.encode(value)
        if self._form is Form.TEXT:
            return _exact(self._type, "text/plain"), spelled(value).encode()
        if self._form is Form.BYTES:
            file = _file(value, "body", self._type)
            return _exact(self._type, file.media_type), file.content
        if self._form is Form.URLENCODED and isinstance(value, str):
            return self._type, value.encode()
        if not isinstance(value, dict):
            raise InvalidArgumentsError("body: the value is not an object of form fields")
        fields = [(name, each) for name, each in value.items() if each is not None]
        if self._form is Form.URLENCODED:
            pairs = [pair for name, e in fields for pair in self._style(name, e).pairs(name, e)]
            return self._type, query_of(pairs).encode()
        # Services that stream a file want to know the other fields first.
        fields.sort(key=lambda field: field[0] in self._files)
        return self._multipart([part for name, each in fields for part in self._parts(name, each)])

    def _style(self, name: str, value: object) -> Style:
        encoding = table(self._encodings.get(name))
        if encoding.keys() & {"style", "explode"}:
            return Style.of(encoding, "form")
        is_json = "json" in text(encoding.get("contentType")) and not isinstance(value, str)
        return Style(is_json=is_json or isinstance(value, dict))

    def _parts(self, name: str, value: Any) -> Iterator[_Part]:
        declared = text(table(self._encodings.get(name)).get("contentType")).partition(",")[0]
        if name in self._files:
            yield from ((name, _file(each, name, declared)) for each in items(value))
            return
        style = self._style(name, value)
        is_json = style.is_json or any(isinstance(each, dict) for each in items(value))
        media_type = _exact(declared, media.JSON if is_json and style.name == "form" else "")
        for key, each in style.pairs(name, value, str):
            yield key, (None, each.encode(), media_type or None)

    def _multipart(self, parts: list[_Part]) -> tuple[str, bytes]:
        request = httpx2.Request("POST", "/", files=parts)
        if not parts:
            return f"{self._type}; boundary=none", b"--none--\r\n"
        boundary = request.headers["content-type"].partition(";")[2]
        return f"{self._type.partition(';')[0]};{boundary}", request.read()


def _file_fields(body: Use) -> Iterator[str]:
    for shape in body.alternatives():
        for name, field in shape.every_property.items():
            own = list(field.alternatives())
            lists = (each.keywords["items"] for each in own if "items" in each.keywords)
            if any(each.is_file for each in (*own, *(s for e in lists for s in e.alternatives()))):
                yield name


def _exact(declared: str, otherwise: str) -> str:
    return declared if declared and "*" not in declared else otherwise


def _file(value: object, field: str, declared_type: str) -> _File:
    encoded = spelled(value)
    url = _DATA_URL.match(encoded)
    try:
        digits = "".join(encoded[url.end() if url else 0 :].split()).rstrip("=")
        content = base64.b64decode(digits + "=" * (-len(digits) % 4), b"-_", validate=True)
    except ValueError:
        raise InvalidArgumentsError(f"{field}: a file must be {_HOW_TO_GIVE_A_FILE}") from None
    named = re.search(r";(?:file)?name=([^;]+)", url[2]) if url else None
    name = unquote(named[1]) if named else ""
    media_type = (url and url[1]) or mimetypes.guess_type(name)[0] or _exact(declared_type, "")
    # Many services go by the extension.
    name = name or field + (mimetypes.guess_extension(media_type) or "")
    return _File(name, content, media_type or media.BYTES)
