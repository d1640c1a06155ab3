"""A type hint as a schema and a converter.

msgspec does what it can, since it is quicker, costs no import, and wrote the schemas that users
have pinned. pydantic does the rest, as it does in the official SDK.
"""

import contextlib
import datetime
import functools
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from toolbus_workers.sources.python.hints.constraints import needs_pydantic
from toolbus_workers.sources.python.hints.members import parts_of
from toolbus_workers.sources.python.hints.schemas import decode_model, schema_of

if TYPE_CHECKING:
    from toolbus_workers.sources.python.hints.pydantic_shapes import PydanticShape

_SPELT_MANY_WAYS = (datetime.datetime, datetime.date, datetime.time, datetime.timedelta, uuid.UUID)
"""pydantic takes "09:30" for a time, and "2026-01-02" for a datetime. msgspec does not."""


class Shape:
    """Raises TypeError for an annotation that cannot be honoured."""

    def __init__(self, hint: object) -> None:
        self._hint = hint
        self.schema, shape = described(hint)
        # Not strict, because JSON Schema takes 5.0 for an integer.
        convert = functools.partial(msgspec.convert, type=hint, strict=False, dec_hook=decode_model)
        self._read: Callable[[object], Any] = shape.read if shape else convert

    def read(self, json: object) -> Any:
        """A decoded JSON value as this type. Raises msgspec.ValidationError."""
        try:
            return self._read(json)
        except msgspec.ValidationError:
            with contextlib.suppress(TypeError, msgspec.ValidationError):
                if self._forgiving:
                    return self._forgiving.read(json)
            raise

    @functools.cached_property
    def _forgiving(self) -> "PydanticShape | None":
        if any(part.hint in _SPELT_MANY_WAYS for part in parts_of(self._hint)):
            return pydantic_shape(self._hint, shares_fields=False)
        return None


def described(
    hint: object, for_output: bool = False
) -> tuple[dict[str, Any], "PydanticShape | None"]:
    """The schema of a type, and what converts it unless msgspec does. Raises TypeError."""
    is_pydantics = needs_pydantic(hint, "its return type" if for_output else "")
    # msgspec refuses a Path, a union of models, and much else.
    with contextlib.suppress(TypeError):
        if not is_pydantics:
            return schema_of(hint, for_output=for_output), None
        shape = pydantic_shape(hint, for_output)
        return shape.schema(), shape
    shape = pydantic_shape(hint, for_output, shares_fields=False)
    return shape.schema(), shape


def pydantic_shape(
    hint: object, for_output: bool = False, shares_fields: bool = True
) -> "PydanticShape":
    """`shares_fields` leaves to msgspec each field that has no constraint of pydantic's."""
    from toolbus_workers.sources.python.hints.pydantic_shapes import PydanticShape

    return PydanticShape(hint, for_output, shares_fields)
