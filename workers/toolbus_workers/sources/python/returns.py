"""What a function's return hint promises, and the check that it kept the promise."""

import inspect
import types
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, LiteralString, Union, get_args, get_origin

import msgspec

from toolbus.model.bounds import MAX_DEPTH, too_deep
from toolbus.model.tools.schemas import Schema
from toolbus.telemetry.masking import hidden
from toolbus_workers.model.tool import ToolAnswer, UnusableResultError
from toolbus_workers.sources.python.hints.constraints import has_meta, needs_pydantic
from toolbus_workers.sources.python.hints.members import (
    is_a,
    is_union,
    members_of,
    options,
    unwrapped,
)
from toolbus_workers.sources.python.hints.shapes import described, pydantic_shape
from toolbus_workers.sources.python.results import Encoding, block, encode, is_content, is_result

if TYPE_CHECKING:
    from toolbus_workers.sources.python.hints.pydantic_shapes import PydanticShape

_PLAIN = frozenset({str, dict, list, int, float, bool, type(None)})
_UNSTRUCTURED = (str, LiteralString, types.NoneType, Any, object, list, tuple)


class Returns:
    """Raises TypeError for a hint that cannot be honoured. Only a tool's schema `is_listed`."""

    def __init__(self, hint: Any, is_listed: bool = False) -> None:
        hint, may_be_result = _without_results(hint)
        is_listed = is_listed and not may_be_result and _is_data(hint)
        self._shape: PydanticShape | None = None
        self.schema: dict[str, Any] | None = None
        # A listed schema says all that a Meta does, and each result is checked against it.
        if is_listed:
            self.schema, self._shape = _described(hint)
        elif needs_pydantic(hint, "its return type") or has_meta(hint):
            self._shape = pydantic_shape(hint, for_output=True)
        self._listed = Schema(self.schema) if self.schema else None

    def answer(self, value: object) -> ToolAnswer:
        """What a tool returned, as its MCP result. Raises UnusableResultError."""
        with Encoding():
            fields = self._result(value)
            return ToolAnswer(encode(fields), is_error=fields["isError"])

    def checked(self, value: object) -> Any:
        """Raises UnusableResultError."""
        if not self._shape:
            return value
        try:
            return self._shape.checked(value)
        except msgspec.ValidationError as error:
            raise _misfit(hidden(str(error))[:500]) from None

    def written(self, value: object) -> object:
        """A checked value, after the serializers and aliases that its hint has."""
        return self._shape.written(value) if self._shape else value

    def _result(self, value: Any) -> dict[str, Any]:
        if type(value) not in _PLAIN:
            if is_result(type(value)):
                return self._own_result(value)
            if is_a(value, "mcp", "InputRequiredResult"):
                raise UnusableResultError("it returned an InputRequiredResult; ask with ctx.elicit")
        value = self.checked(value)
        if self._listed is None:
            if value is None:
                return {"content": [], "isError": False}
            if isinstance(value, str) or is_content(type(value)):
                return {"content": [block(value)], "isError": False}
            if _lists_content(value):
                return {"content": list(_blocks(value)), "isError": False}
        json = _structured(self.written(value), self._listed)
        content = [block(json.decode())]
        return {"content": content, "structuredContent": msgspec.Raw(json), "isError": False}

    def _own_result(self, value: Any) -> dict[str, Any]:
        is_error, data = bool(getattr(value, "is_error", False)), value.structured_content
        fields = {"content": [block(each) for each in value.content], "isError": is_error}
        if self._listed and not is_error:
            data = self.written(self.checked(data))
            fields["structuredContent"] = msgspec.Raw(_structured(data, self._listed))
        elif data is not None:
            fields["structuredContent"] = msgspec.Raw(_structured(data, None))
        return fields | ({"_meta": value.meta} if value.meta else {})


def _described(hint: Any) -> tuple[dict[str, Any], "PydanticShape | None"]:
    try:
        return described(hint, for_output=True)
    except TypeError:
        is_plain_class = isinstance(hint, type) and members_of(hint) is None
        if not (is_plain_class and inspect.get_annotations(hint)):
            raise
    from toolbus_workers.sources.python.hints.pydantic_shapes import model_of

    needs_pydantic(model := model_of(hint))  # It refuses what a model would ignore.
    shape = pydantic_shape(model, for_output=True)
    return shape.schema(), shape


def _lists_content(value: object) -> bool:
    """Whether it is a list with media or content blocks, in itself or in a list that it holds."""
    if not isinstance(value, list | tuple):
        return False
    kinds = set(map(type, value))
    has_lists = list in kinds or tuple in kinds
    return any(map(is_content, kinds)) or (has_lists and any(map(_lists_content, value)))


def _blocks(items: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for item in items:
        yield from _blocks(item) if _lists_content(item) else [block(item)]


def _structured(value: object, schema: Schema | None) -> bytes:
    json = encode(value)
    plain = msgspec.json.decode(json)
    if too_deep(plain):
        raise UnusableResultError(f"its result nests more than {MAX_DEPTH} levels deep")
    # Clients reject a result that breaks the listed schema, without saying whose fault it is.
    if schema and (problems := schema.problems(plain)):
        raise _misfit(problems)
    return json


def _misfit(problems: str) -> UnusableResultError:
    return UnusableResultError(f"its result does not fit its return type ({problems})")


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
