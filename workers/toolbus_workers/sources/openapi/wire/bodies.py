"""The argument `body`, as the bytes and the media type that an operation declares."""

from dataclasses import replace
from typing import Any

import httpx2
import msgspec

from toolbus_workers.model.tool import InvalidArgumentsError
from toolbus_workers.sources.openapi.document.document import Json, table, text
from toolbus_workers.sources.openapi.schemas.shapes import Shape, Shapes, Use
from toolbus_workers.sources.openapi.wire import media
from toolbus_workers.sources.openapi.wire.files import HOW_TO_GIVE, file_of
from toolbus_workers.sources.openapi.wire.forms import FormFields
from toolbus_workers.sources.openapi.wire.media import Form
from toolbus_workers.sources.openapi.wire.styles import query_of, spelled


class Body:
    def __init__(self, written: Json, shapes: Shapes) -> None:
        """`written` is the operation's `requestBody`."""
        content = table(written.get("content")) or {media.JSON: {}}
        self._type = min(content, key=lambda each: media.form_of(each).value)
        chosen = table(content[self._type])
        use = shapes.use(chosen.get("schema"), name="Body")
        self._form = _form_of(self._type, use.shape)
        self.is_required = written.get("required") is True
        self._fields = FormFields(use, table(chosen.get("encoding")), self._form)
        said = text(written.get("description")) or use.notes.get("description", "")
        self.use, hint = self._as_argument(use, shapes)
        if said := f"{said.strip():.1000} {hint}".strip():
            self.use = replace(self.use, notes=self.use.notes | {"description": said})

    def _as_argument(self, use: Use, shapes: Shapes) -> tuple[Use, str]:
        """The argument's schema, and what a model must be told beside it."""
        if self._form is Form.BYTES:
            return shapes.use({"type": "file"}), f"Give {self._type} as {HOW_TO_GIVE}"
        if self._form is Form.TEXT and use.shape.keywords.get("type") != "string":
            fields = f" Its fields are {', '.join(use.properties):.500}." if use.properties else ""
            return shapes.use({"type": "string"}), f"Give {self._type} as text.{fields}"
        if self._form is Form.TEXT and use.shape.is_file:
            return shapes.use({"type": "string"}), f"Give {self._type} as text."
        files = ", ".join(sorted(self._fields.files))
        return use, f"Give a file ({files}) as {HOW_TO_GIVE}" if files else ""

    def encoded(self, value: Any) -> tuple[str, bytes]:
        """The Content-Type and the bytes. Raises InvalidArgumentsError."""
        if self._form is Form.JSON:
            return media.exact(self._type, media.JSON), msgspec.json.encode(value)
        if self._form is Form.TEXT:
            return media.exact(self._type, "text/plain"), spelled(value).encode()
        if self._form is Form.BYTES:
            file = file_of(spelled(value), "body", self._type)
            return media.exact(self._type, file.media_type), file.content
        if not isinstance(value, dict):
            raise InvalidArgumentsError("body: the value is not an object of form fields")
        if self._form is Form.URLENCODED:
            return self._type, query_of([pair for _, pair in self._fields.pairs(value)]).encode()
        if not (parts := self._fields.parts(value)):
            return f"{media.essence(self._type)}; boundary=none", b"--none--\r\n"
        request = httpx2.Request("POST", "/", files=parts)
        boundary = request.headers["content-type"].partition(";")[2]
        return f"{media.essence(self._type)};{boundary}", request.read()


def _form_of(media_type: str, shape: Shape) -> Form:
    form, rules = media.form_of(media_type), shape.keywords
    if form in (Form.ANY, Form.JSON):
        return Form.BYTES if shape.is_file else Form.JSON
    if form is Form.BYTES and not shape.is_file:
        wants_base64 = rules.get("format") == "base64" or "contentEncoding" in rules
        return Form.TEXT if wants_base64 else form
    return Form.TEXT if form is Form.URLENCODED and rules.get("type") == "string" else form
