"""What a function's return hint promises, and the check that it kept the promise."""

import types
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin

import msgspec

from toolbus.text.masking import hidden
from toolbus_workers.model.tool import UnusableResultError
from toolbus_workers.sources.python.hints.constraints import has_meta, needs_pydantic
from toolbus_workers.sources.python.hints.members import is_union, options, unwrapped
from toolbus_workers.sources.python.hints.schemas import schema_of
from toolbus_workers.sources.python.results import is_content, is_result

if TYPE_CHECKING:
    from toolbus_workers.sources.python.hints.pydantic_shapes import PydanticShape

_UNSTRUCTURED = (str, types.NoneType, Any, object, list, tuple)


class Returns:
    """Raises TypeError for a hint that cannot be honoured. Only a tool's schema `is_listed`."""

    def __init__(self, hint: Any, is_listed: bool = False) -> None:
        hint, may_be_result = _without_results(hint)
        is_listed = is_listed and not may_be_result and _is_data(hint)
        is_pydantics = needs_pydantic(hint, "its return type")
        self._shape: PydanticShape | None = None
        # A listed schema says all that a Meta does, and each result is checked against it.
        if is_pydantics or (not is_listed and has_meta(hint)):
            from toolbus_workers.sources.python.hints import pydantic_shapes

            self._shape = pydantic_shapes.PydanticShape(hint, for_output=True)
        self.schema: dict[str, Any] | None = None
        if is_listed:
            self.schema = self._shape.schema() if self._shape else schema_of(hint, for_output=True)

    def checked(self, value: object) -> Any:
        """Raises UnusableResultError."""
        if not self._shape:
            return value
        try:
            return self._shape.checked(value)
        except msgspec.ValidationError as error:
            problems = hidden(str(error))[:500]
            raise UnusableResultError(
                f"its result does not fit its return type ({problems})"
            ) from None

    def written(self, value: object) -> object:
        """A checked value, after the serializers and aliases that its hint has."""
        return self._shape.written(value) if self._shape else value


def _without_results(hint: Any) -> tuple[Any, bool]:
    """The type of the data, and whether a `CallToolResult` with other data may come instead."""
    if not any(map(is_result, options(hint))):
        return hint, False
    hint = unwrapped(hint)
    if get_origin(hint) is Annotated and is_result(get_args(hint)[0]):
        # As in the SDK, `Annotated[CallToolResult, T]` says that its structured content is a T.
        data, *marks = hint.__metadata__
        if isinstance(data, str):
            return Any, True
        return Annotated[data, *marks] if marks else data, False
    others = [each for each in get_args(hint) if is_union(hint) and not is_result(each)]
    return Union[tuple(others)] if others else Any, True  # noqa: UP007 (they are known only now)


def _is_data(hint: object) -> bool:
    """Whether the function always returns structured data, never text, images or nothing."""

    def has_content(hint: object) -> bool:
        return is_content(hint) or any(map(has_content, get_args(hint)))

    # A NewType or an alias counts as data, whatever it stands for.
    bare = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    members = get_args(bare) if is_union(bare) else (bare,)
    return not has_content(hint) and not any(each in _UNSTRUCTURED for each in members)
