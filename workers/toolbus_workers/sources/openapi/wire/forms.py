"""The fields of a form, whether it is URL-encoded or multipart."""

from collections.abc import Callable, Iterator

from toolbus_workers.sources.openapi.document.document import Json, items, table, text
from toolbus_workers.sources.openapi.schemas.shapes import Use
from toolbus_workers.sources.openapi.wire import media
from toolbus_workers.sources.openapi.wire.fields import FieldNames
from toolbus_workers.sources.openapi.wire.files import file_of, is_data_url
from toolbus_workers.sources.openapi.wire.media import Form
from toolbus_workers.sources.openapi.wire.styles import Pair, Style, escaped

_Part = tuple[str, tuple[str | None, bytes, str | None]]


class FormFields:
    def __init__(self, body: Use, encodings: Json, form: Form) -> None:
        self._encodings, self._names = encodings, FieldNames(())
        self.files: set[str] = set()
        self._untyped: set[str] = set()
        if form not in (Form.URLENCODED, Form.MULTIPART):
            return
        fields = (pair for shape in body.alternatives() for pair in shape.every_property.items())
        for name, field in fields:
            is_spread = self._style(name, {}).spreads
            self._names.declare(name, [name, *(field.properties if is_spread else ())])
            shapes = list(field.alternatives())
            shapes += (e.keywords["items"].shape for e in shapes[:] if "items" in e.keywords)
            if any(e.keywords in ({}, {"type": "array"}) for e in shapes):
                self._untyped.add(name)
            takes_bytes = name in self._untyped and media.form_of(self._type_of(name)) is Form.BYTES
            if form is Form.MULTIPART and (takes_bytes or any(each.is_file for each in shapes)):
                self.files.add(name)

    def pairs(
        self, fields: Json, escape: Callable[[str], str] = escaped
    ) -> Iterator[tuple[str, Pair]]:
        """Each with the name of the field that it comes from."""
        given = ((name, each) for name, each in fields.items() if each is not None)
        return self._names.checked((k, self._style(k, e).pairs(k, e, escape)) for k, e in given)

    def parts(self, fields: Json) -> list[_Part]:
        parts: list[_Part] = []
        files: list[_Part] = []
        for name, (key, value) in self.pairs(fields, str):
            declared = self._type_of(name)
            if name in self.files or (name in self._untyped and is_data_url(value)):
                files.append((key, file_of(value, name, declared)))
                continue
            is_json = key == name and isinstance(next(iter(items(fields[name])), None), dict)
            media_type = media.exact(declared, media.JSON if is_json else "")
            parts.append((key, (None, value.encode(), media_type or None)))
        # Services that stream a file want to know the other fields first.
        return parts + files

    def _type_of(self, name: str) -> str:
        return text(table(self._encodings.get(name)).get("contentType")).partition(",")[0]

    def _style(self, name: str, value: object) -> Style:
        encoding = table(self._encodings.get(name))
        if encoding.keys() & {"style", "explode"} and name not in self.files:
            return Style.of(encoding, "form")
        is_text = isinstance(value, str) or name in self.files
        return Style(
            is_json=isinstance(value, dict) or ("json" in self._type_of(name) and not is_text)
        )
