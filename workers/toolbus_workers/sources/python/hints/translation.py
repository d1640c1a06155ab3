"""Rewrites a type hint so that pydantic honours all of it, msgspec's annotations included.

pydantic cannot be made to read other hints for a class, so a class is read through a *twin*: a
TypedDict or NamedTuple with its fields, rewritten. With `shares_fields`, a field that needs nothing
of pydantic's is left to msgspec, and so keeps its schema when a neighbour gets a constraint.
"""

import base64
import contextlib
import copy
import dataclasses
import functools
import inspect
import math
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, Union, get_args, get_origin

import msgspec
import pydantic
from pydantic_core import CoreSchema, core_schema
from typing_extensions import TypedDict  # pydantic refuses that of Python 3.11.

from toolbus_workers.sources.python.hints.constraints import (
    has_meta,
    is_read_by_pydantic,
    needs_pydantic,
)
from toolbus_workers.sources.python.hints.members import (
    BOUNDS,
    NO_DEFAULT,
    SIZES,
    Member,
    is_alias,
    is_union,
    members_of,
    unwrapped,
)
from toolbus_workers.sources.python.hints.schemas import as_json, decode_model, listed_default

FOR_MSGSPEC = "x-left-to-msgspec"
"""Stands in a schema for a part that msgspec describes: its index in `left_to_msgspec`."""


class Translation:
    def __init__(self, for_output: bool, shares_fields: bool) -> None:
        self.for_output = for_output
        self._shares_fields = shares_fields
        self.left_to_msgspec: list[object] = []
        self._twins: list[_Twin] = []

    def for_pydantic(self, hint: Any) -> Any:
        hint = unwrapped(hint)
        origin, arguments = get_origin(hint), get_args(hint)
        kind = origin or hint
        if origin is Annotated:
            return self._annotated(unwrapped(arguments[0]), arguments[1:])
        if is_alias(kind) and has_meta(hint):
            return self._for_msgspec(hint)
        if origin is Literal or is_read_by_pydantic(hint):
            return hint
        if is_union(hint):
            kept = (self.for_pydantic(each) for each in arguments if each is not msgspec.UnsetType)
            return Union[tuple(kept)]  # noqa: UP007 (the members are known only now)
        if hint in (bytes, bytearray, msgspec.Raw) or (self.for_output and hint in (Any, object)):
            return self._for_msgspec(hint)
        if (members := members_of(hint)) is None:
            return origin[tuple(map(self.for_pydantic, arguments))] if arguments else hint
        is_shared = self._shares_fields and issubclass(kind, msgspec.Struct)
        if (is_shared or _has_no_twin(kind)) and not needs_pydantic(hint):
            return self._for_msgspec(hint)
        if _has_init_var(kind) and not has_meta(hint):
            return hint
        if not (twin := next((each for each in self._twins if each.hint == hint), None)):
            self._twins.append(twin := _Twin(hint, members, self))
        return Annotated[Any, twin]

    def for_field(self, hint: Any) -> Any:
        if not self._shares_fields:
            return self.for_pydantic(hint)
        # pydantic must see a Literal itself, to tell the members of a union apart by it.
        is_pydantics = get_origin(unwrapped(hint)) is Literal or needs_pydantic(hint)
        return self.for_pydantic(hint) if is_pydantics else self._for_msgspec(unwrapped(hint))

    def _annotated(self, base: Any, marks: tuple[Any, ...]) -> Any:
        marks = tuple(each for mark in marks for each in _for_pydantic(mark))
        if base == bytes | None:
            return self._annotated(bytes, marks) | None
        if base is not bytes:
            return Annotated[self.for_pydantic(base), *marks]
        is_encoded = any(isinstance(mark, pydantic.EncodedBytes) for mark in marks)
        return Annotated[bytes, *marks, *([] if is_encoded else [_Base64()])]

    def _for_msgspec(self, hint: Any) -> Any:
        self.left_to_msgspec.append(hint)
        return Annotated[Any, _ByMsgspec(hint, len(self.left_to_msgspec) - 1, self.for_output)]


def _has_no_twin(kind: Any) -> bool:
    is_array = issubclass(kind, msgspec.Struct) and kind.__struct_config__.array_like
    return is_array or hasattr(kind, "__attrs_attrs__")


def _has_init_var(kind: Any) -> bool:
    if not (declared := getattr(kind, "__dataclass_fields__", None)):
        return False
    others = declared.keys() - {each.name for each in dataclasses.fields(kind)}
    return not others.isdisjoint(inspect.signature(kind).parameters)


def _for_pydantic(mark: Any) -> Iterator[object]:
    if not isinstance(mark, msgspec.Meta):
        yield mark
        return
    limits = {name: getattr(mark, name) for name in BOUNDS + SIZES}
    if mark.pattern:
        limits["pattern"] = re.compile(mark.pattern)  # Or else pydantic uses another dialect.
    yield from pydantic.Field(**{k: v for k, v in limits.items() if v is not None}).metadata
    if mark.tz is not None:
        zoned = msgspec.Meta(tz=mark.tz)
        yield pydantic.AfterValidator(lambda v: v and msgspec.convert(v, Annotated[type(v), zoned]))
    about = {name: getattr(mark, name) for name in ("title", "description", "examples")}
    yield _Listed({k: v for k, v in about.items() if v} | (mark.extra_json_schema or {}))


@dataclasses.dataclass(eq=False)
class _Listed:
    keywords: dict[str, Any]

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: Any) -> dict[str, Any]:
        return {**handler(schema), **self.keywords}


class _Base64:
    """Bytes travel as base64, as they do without a constraint. pydantic would take plain text."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        write = core_schema.plain_serializer_function_ser_schema(
            lambda value: base64.b64encode(value).decode()
        )
        return core_schema.no_info_before_validator_function(
            lambda value: msgspec.convert(value, bytes), handler(source), serialization=write
        )

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: Any) -> dict[str, Any]:
        json = {key: value for key, value in handler(schema).items() if key != "format"}
        sizes = {k: 4 * math.ceil(json[k] / 3) for k in ("minLength", "maxLength") if k in json}
        return json | sizes | {"contentEncoding": "base64"}


class _ByMsgspec:
    def __init__(self, hint: Any, index: int, for_output: bool) -> None:
        self._hint, self._index, self._for_output = hint, index, for_output
        self._has_meta = has_meta(hint)

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(
            self._check if self._for_output else self._read,
            serialization=core_schema.plain_serializer_function_ser_schema(as_json),
        )

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: Any) -> dict[str, Any]:
        return {FOR_MSGSPEC: self._index}

    def _read(self, json: object) -> object:
        return msgspec.convert(json, self._hint, strict=False, dec_hook=decode_model)

    def _check(self, value: object) -> object:
        # In a union, a struct must not stand for a value that another member has refused.
        is_struct = isinstance(self._hint, type) and issubclass(self._hint, msgspec.Struct)
        if self._has_meta or (is_struct and not isinstance(value, self._hint)):
            self._read(as_json(value))
        return value


class _Twin:
    """Its fields are rewritten only when pydantic asks, so a class may refer to itself."""

    def __init__(self, hint: Any, members: list[Member], translation: Translation) -> None:
        self.hint = hint
        self._kind = kind = get_origin(hint) or hint
        self._members, self._translation = members, translation
        self._is_dict = issubclass(kind, dict)
        self._struct = getattr(kind, "__struct_config__", None)
        self._tag = self._struct.tag_field if self._struct else None
        if _has_no_twin(kind) or _has_init_var(kind):
            raise TypeError(
                f"{kind.__name__} is an attrs class, is array_like or has an InitVar, so not all "
                "of its constraints can be enforced; use a pydantic model"
            )

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        schema: CoreSchema = handler.generate_schema(self._twin)
        if self._is_dict:
            return schema
        if not self._translation.for_output:
            return core_schema.no_info_after_validator_function(self._build, schema)
        write = core_schema.wrap_serializer_function_ser_schema(
            lambda value, write: write(self._opened(value)), schema=schema
        )
        return core_schema.no_info_wrap_validator_function(self._check, schema, serialization=write)

    @functools.cached_property
    def _twin(self) -> Any:
        kind, for_output = self._kind, self._translation.for_output
        names = getattr(kind, "__struct_fields__", ())
        keys = dict(zip(names, getattr(kind, "__struct_encode_fields__", ()), strict=True))
        fields = {self._tag: Literal[self._struct.tag]} if self._struct and self._tag else {}
        for member in self._members:
            field = getattr(kind, "__dataclass_fields__", {}).get(member.name)
            if for_output or not field or field.init:
                fields[member.name] = self._field(member, keys.get(member.name, member.name))
        make: Any = NamedTuple if issubclass(kind, tuple) else TypedDict
        twin = make(kind.__name__, fields.items() if make is NamedTuple else fields)
        if make is NamedTuple:
            twin._field_defaults = kind._field_defaults
        is_closed = self._struct and self._struct.forbid_unknown_fields
        extra = "forbid" if is_closed else "allow" if for_output else "ignore"
        twin.__pydantic_config__ = {"extra": extra}
        written = vars(kind).get("__doc__") or ""
        twin.__doc__ = None if written.startswith(f"{kind.__name__}(") else written or None
        return twin

    def _field(self, member: Member, key: str) -> Any:
        hint = self._translation.for_field(member.hint)
        if key != member.name:
            hint = Annotated[hint, pydantic.Field(alias=key)]
        if member.default is not NO_DEFAULT:
            with contextlib.suppress(TypeError):  # UNSET, for one, has no JSON form.
                hint = Annotated[hint, _Listed({"default": listed_default(member.default)})]
        # What a call leaves out, the class itself fills in.
        return hint if member.is_required or issubclass(self._kind, tuple) else NotRequired[hint]

    def _build(self, values: Any) -> object:
        if isinstance(values, tuple):
            return self._kind(*values)
        return self._kind(**{name: each for name, each in values.items() if name != self._tag})

    def _opened(self, value: Any) -> object:
        """An instance, in the form of its twin."""
        if not isinstance(value, self._kind) or isinstance(value, tuple):
            return value
        names = (
            value.__struct_fields__ if self._struct else [f.name for f in dataclasses.fields(value)]
        )
        values = ((name, getattr(value, name)) for name in names)
        tag = {self._tag: value.__struct_config__.tag} if self._tag else {}
        return tag | {name: each for name, each in values if each is not msgspec.UNSET}

    def _check(self, value: Any, check: Callable[[object], Any]) -> object:
        """A copy with what the validators gave, for which no `__post_init__` runs again."""
        checked = check(self._opened(value))
        if isinstance(checked, tuple):
            return self._kind(*checked)
        if not isinstance(value, self._kind):
            return checked
        put = msgspec.structs.force_setattr if self._struct else object.__setattr__
        value = copy.copy(value)
        for name in checked.keys() - {self._tag}:
            put(value, name, checked[name])
        return value
