"""A type hint that pydantic converts, checks and describes."""

import contextlib
import re
import typing
from collections.abc import Iterator
from typing import Any

import msgspec
import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import SchemaError

from toolbus_workers.sources.python.hints.schemas import (
    adopted,
    as_json,
    problems_in,
    rooted,
    schema_of,
)
from toolbus_workers.sources.python.hints.translation import FOR_MSGSPEC, Translation

_UNKNOWN_CLASS = re.compile(r"Unable to generate \S+ \w+ for (?:<class ')?\S*?(\w+)(?:'>|\[|\. )")
_KEYWORDS = {
    "gt": "exclusiveMinimum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "le": "maximum",
    "multiple_of": "multipleOf",
}


class PydanticShape:
    """Raises TypeError for a hint that pydantic refuses. Conversions raise what msgspec's do."""

    def __init__(self, hint: object, for_output: bool, shares_fields: bool) -> None:
        self._translation = Translation(for_output, shares_fields)
        with _setting_up():
            self._adapter = pydantic.TypeAdapter[Any](self._translation.for_pydantic(hint))
            self._adapter.rebuild()

    def schema(self) -> dict[str, Any]:
        for_output = self._translation.for_output
        mode: JsonSchemaMode = "serialization" if for_output else "validation"
        with _setting_up():
            root = self._adapter.json_schema(mode=mode, schema_generator=_Generator)
        definitions = dict(root.get("$defs", {}))
        parts = [
            adopted(schema_of(each, for_output=for_output, as_part=True), definitions)
            for each in self._translation.left_to_msgspec
        ]

        def filled(json: Any) -> Any:
            if not isinstance(json, dict):
                return list(map(filled, json)) if isinstance(json, list) else json
            rest = {key: filled(value) for key, value in json.items() if key != FOR_MSGSPEC}
            return parts[json[FOR_MSGSPEC]] | rest if FOR_MSGSPEC in json else rest

        root.pop("$defs", None)
        return rooted(filled(root), filled(definitions))

    def read(self, json: object) -> Any:
        # As JSON text, so that a strict date or tuple takes the only form that a caller can send.
        with _converting():
            return self._adapter.validate_json(msgspec.json.encode(json))

    def checked(self, value: object) -> object:
        """What a function returned, after its validators."""
        with _converting():
            return self._adapter.validate_python(value, by_name=True)

    def written(self, value: object) -> object:
        """A checked value, as plain JSON values."""
        return self._adapter.dump_python(
            value, mode="json", by_alias=True, warnings=False, fallback=as_json
        )


def model_of(kind: type) -> type:
    """As in the SDK, a returned object of a plain class stands for its hinted attributes."""
    hints = typing.get_type_hints(kind, include_extras=True)
    fields: dict[str, Any] = {
        name: (hint, getattr(kind, name, ...))
        for name, hint in hints.items()
        if not name.startswith("_") and typing.get_origin(hint) is not typing.ClassVar
    }
    config = pydantic.ConfigDict(from_attributes=True)
    with _setting_up():
        return pydantic.create_model(kind.__name__, __config__=config, **fields)


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False  # It would only repeat the field's name.

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        """On a union or after a validator, pydantic lists a bound under its own name for it."""
        json = super().generate_inner(schema)
        for name, keyword in _KEYWORDS.items():
            if isinstance(limit := json.pop(name, None), int | float):
                json[keyword] = limit
        return json


@contextlib.contextmanager
def _setting_up() -> Iterator[None]:
    try:
        yield
    except (pydantic.PydanticUserError, SchemaError, RuntimeError) as error:
        said = " ".join(str(error).partition("For further information")[0].split())
        # pydantic's own advice here is a setting that cannot give a class a JSON form.
        if unknown := _UNKNOWN_CLASS.match(said):
            raise TypeError(f"{unknown[1]} has no JSON form") from None
        raise TypeError(f"pydantic refuses its types ({said.rstrip('.')})") from None


@contextlib.contextmanager
def _converting() -> Iterator[None]:
    try:
        yield
    except pydantic.ValidationError as error:
        raise msgspec.ValidationError(problems_in(error)) from None
