"""A type hint as a schema and a converter. msgspec does the work, unless it needs pydantic."""

from typing import Any, Protocol

import msgspec

from toolbus_workers.sources.python.hints.constraints import needs_pydantic
from toolbus_workers.sources.python.hints.schemas import decode_model, schema_of


class Shape(Protocol):
    def schema(self) -> dict[str, Any]: ...

    def read(self, json: object) -> Any:
        """A decoded JSON value as this type. Raises msgspec.ValidationError."""


def shape_of(hint: object) -> Shape:
    """Raises TypeError for an annotation that cannot be honoured."""
    if needs_pydantic(hint):
        from toolbus_workers.sources.python.hints.pydantic_shapes import PydanticShape

        return PydanticShape(hint)
    return _MsgspecShape(hint)


class _MsgspecShape:
    def __init__(self, hint: object) -> None:
        self._hint = hint

    def schema(self) -> dict[str, Any]:
        return schema_of(self._hint)

    def read(self, json: object) -> Any:
        # Not strict, because JSON Schema takes 5.0 for an integer.
        return msgspec.convert(json, self._hint, strict=False, dec_hook=decode_model)
