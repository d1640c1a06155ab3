"""What a function's signature and docstring say about it as a tool, resource or prompt."""

import contextlib
import copy
import inspect
import typing
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import docstring_parser
import msgspec

from toolbus.model.compatibility import branches_of
from toolbus.telemetry.masking import hidden
from toolbus_workers.model.tool import InvalidArgumentsError
from toolbus_workers.sources.python.context import Context
from toolbus_workers.sources.python.hints.members import is_field, options
from toolbus_workers.sources.python.hints.schemas import ANY_VALUE, as_json
from toolbus_workers.sources.python.hints.shapes import shape_of


class Signature:
    """Raises TypeError or NameError for a function that cannot be called with JSON arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        hints = typing.get_type_hints(function, include_extras=True)
        docstring = docstring_parser.parse(inspect.getdoc(function) or "")
        described = {each.arg_name: each.description for each in docstring.params}
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.context_parameter: str | None = None
        parameters = []
        for name, parameter in inspect.signature(function).parameters.items():
            if Context in options(hints.get(name)):
                self.context_parameter = name
            elif name == "ctx" and name not in hints:
                raise TypeError("ctx needs a type; write `ctx: Context`")
            else:
                parameters.append(_hinted(parameter, hints.get(name, Any)))
        self.parameters = {parameter.name: parameter for parameter in parameters}
        arguments = msgspec.defstruct(
            "_Arguments", map(_field, parameters), kw_only=True, forbid_unknown_fields=True
        )
        self._arguments = shape_of(arguments)
        self.description = (docstring.description or "").strip()
        if docstring.returns and docstring.returns.description:
            self.description += f"\n\nReturns: {docstring.returns.description}"
        self.input_schema = self._arguments.schema()
        del self.input_schema["title"]
        self.required: list[str] = self.input_schema.get("required", [])
        for parameter in parameters:
            # pydantic's SkipJsonSchema leaves a parameter out.
            schema = self.input_schema["properties"].get(_listed_name(parameter), {})
            _describe(schema, parameter, described)
        self.returns = hints.get("return", Any)

    def takes_text(self, name: str) -> bool:
        """Whether a string, sent under the parameter's own name, can be converted to its type."""
        pending, seen = [self.input_schema["properties"].get(name, {"type": "object"})], []
        while pending:
            if (schema := pending.pop()) not in seen:
                seen.append(schema)
                pending += branches_of(schema, self.input_schema)
        return not any(each.get("type") in ("array", "object") for each in seen)

    def convert(self, arguments: object) -> dict[str, Any]:
        """JSON arguments, as the types that the function asks for."""
        try:
            typed = self._arguments.read(arguments)
        except msgspec.ValidationError as error:
            raise InvalidArgumentsError(" ".join(hidden(str(error)).split())[:500]) from None
        return msgspec.structs.asdict(typed)


def _hinted(parameter: inspect.Parameter, hint: Any) -> inspect.Parameter:
    """`n: int = Field(3)` means the same as `n: Annotated[int, Field(3)]`."""
    if is_field(parameter.default):
        hint, parameter = (
            Annotated[hint, parameter.default],
            parameter.replace(default=parameter.empty),
        )
    return parameter.replace(annotation=hint)


def _listed_name(parameter: inspect.Parameter) -> str:
    marks = reversed(getattr(parameter.annotation, "__metadata__", ()))
    aliases = (each.validation_alias for each in marks if is_field(each))
    return next((each for each in aliases if isinstance(each, str)), parameter.name)


def _field(parameter: inspect.Parameter) -> tuple[str, Any] | tuple[str, Any, Any]:
    name, hint, default = parameter.name, parameter.annotation, parameter.default
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise TypeError(f"{name} is {parameter.kind.description}, but arguments come by name")
    if default is parameter.empty:
        return name, hint
    # pydantic would not read an alias inside a union.
    hint = hint | None if default is None and _listed_name(parameter) == name else hint
    return name, hint, msgspec.field(default_factory=partial(copy.copy, default))


def _describe(
    schema: dict[str, Any], parameter: inspect.Parameter, described: dict[str, str | None]
) -> None:
    notes = [
        each for each in getattr(parameter.annotation, "__metadata__", ()) if type(each) is str
    ]
    if description := described.get(parameter.name) or " ".join(notes):
        description = " ".join(description.split())
        if schema.setdefault("description", description) == ANY_VALUE != description:
            schema["description"] = f"{description} {ANY_VALUE}"
    if parameter.default is not parameter.empty:
        with contextlib.suppress(TypeError):  # A Path, for one, has no JSON form.
            schema["default"] = as_json(parameter.default)
