"""Takes type hints apart: aliases, unions, and the fields of every kind of class."""

import contextlib
import dataclasses
import inspect
import sys
import types
import typing
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

import msgspec

NO_DEFAULT: Any = msgspec.NODEFAULT
_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")
BOUNDS = ("gt", "ge", "lt", "le", "multiple_of")
SIZES = ("min_length", "max_length", "pattern")


class Member(NamedTuple):
    name: str
    hint: Any
    """With the `Field` that stood in the place of its default, if one did."""
    is_required: bool = True
    default: Any = NO_DEFAULT
    """One that a factory makes is left out."""


def is_a(value: object, package: str, name: str) -> bool:
    """`isinstance`, without the cost of importing the class."""
    return is_kind_of(type(value), package, name)


def is_kind_of(kind: object, package: str, *names: str) -> bool:
    bases = kind.__mro__ if isinstance(kind, type) else ()
    return any(each.__name__ in names and each.__module__.startswith(package) for each in bases)


def is_sdks(kind: object, name: str) -> bool:
    """Whether it is the class of this name in the official SDK's server, or in FastMCP."""
    return is_kind_of(kind, "mcp.server.", name) or is_kind_of(kind, "fastmcp.", name)


def is_field(value: object) -> bool:
    return is_a(value, "pydantic", "FieldInfo")


def is_union(hint: object) -> bool:
    return get_origin(hint) in (typing.Union, types.UnionType)


def options(hint: object) -> tuple[Any, ...]:
    """The members of a union, or the hint alone, without their annotations."""
    if get_origin(hint := unwrapped(hint)) is Annotated:
        return options(get_args(hint)[0])
    return sum(map(options, get_args(hint)), ()) if is_union(hint) else (hint,)


def unwrapped(hint: Any) -> Any:
    """What a `NewType`, a type variable, a qualifier or an alias stands for."""
    if hint is typing.LiteralString:
        return str
    if isinstance(hint, typing.NewType):
        return unwrapped(hint.__supertype__)
    if isinstance(hint, TypeVar):
        return unwrapped(hint.__bound__ or Any)
    if getattr(get_origin(hint), "_name", None) in _QUALIFIERS:
        return unwrapped(get_args(hint)[0])
    if is_alias(alias := get_origin(hint) or hint) and not _mentions(_value(alias), alias, []):
        given = dict(zip(alias.__type_params__, get_args(hint), strict=False))
        return unwrapped(_filled(_value(alias), given))
    return hint


def members_of(hint: Any) -> list[Member] | None:
    """The fields of a class, with its type variables filled in. None if it is no such class."""
    kind = get_origin(hint) or hint
    if is_alias(kind):
        return [Member("value", _value(kind)), *(Member("value", each) for each in get_args(hint))]
    if not isinstance(kind, type):
        return None
    if (fields := getattr(kind, "__pydantic_fields__", None)) is not None:
        return [Member(name, Annotated[each.annotation, each]) for name, each in fields.items()]
    if (declared := _declared(kind)) is None:
        return None
    hints, given = typing.get_type_hints(kind, include_extras=True), _type_arguments(hint)
    members = []
    for member in declared:
        owner = next((c for c in kind.__mro__ if member.name in inspect.get_annotations(c)), kind)
        field = _filled(hints.get(member.name, Any), given.get(owner, {}))
        qualifier = getattr(get_origin(field), "_name", None)
        if qualifier in _QUALIFIERS[:2]:  # The class cannot see these in a hint that is text.
            member = member._replace(is_required=qualifier == "Required")
        field = field if member.hint is None else Annotated[field, member.hint]
        if is_field(member.default):
            members.append(Member(member.name, Annotated[field, member.default]))
        else:
            members.append(member._replace(hint=field))
    return members


def parts_of(hint: Any) -> list[Member]:
    """Every type in a hint, at any depth, under each name by which a caller can send its field."""
    parts, opened = [Member("", unwrapped(hint))], []
    # The list grows as it is walked. Each class is opened once, since it may refer to itself.
    for name, part, *_ in parts:
        kind, inner = get_origin(part) or part, [Member(name, each) for each in get_args(part)]
        outer = name if _has_no_keys(kind) else None
        if kind is Annotated and inner:
            inner = [Member(each, inner[0].hint) for each in (name, *_aliases(part))]
        elif (outer, part) not in opened:
            with contextlib.suppress(NameError):  # Only pydantic finds the names in some models.
                if members := members_of(part):
                    opened.append((outer, part))
                    keyed = zip(_keys(kind, members), members, strict=True)
                    inner = [Member(outer or key, each.hint) for key, each in keyed]
        parts += (Member(each.name, unwrapped(each.hint)) for each in inner)
    return parts


def aliases_in(hint: Any) -> list[set[str]]:
    """For each field that has aliases, at any depth, those and its own name."""
    annotated = (each for each in parts_of(hint) if get_origin(each.hint) is Annotated)
    return [names for each in annotated if len(names := {each.name, *_aliases(each.hint)}) > 1]


def _aliases(hint: Any) -> Iterator[str]:
    """Every key in the aliases of its `Field`s, which may be `AliasChoices` or an `AliasPath`."""
    for alias in (each.validation_alias for each in hint.__metadata__ if is_field(each)):
        for choice in getattr(alias, "choices", [alias]):
            yield from (key for key in getattr(choice, "path", [choice]) if isinstance(key, str))


def _has_no_keys(kind: Any) -> bool:
    """Whether its members are sent under the name of the field that holds it."""
    is_tuple = isinstance(kind, type) and issubclass(kind, tuple)
    return is_tuple or is_alias(kind) or is_kind_of(kind, "pydantic", "RootModel")


def _keys(kind: Any, members: list[Member]) -> list[str]:
    return list(getattr(kind, "__struct_encode_fields__", (each.name for each in members)))


def _declared(kind: Any) -> list[Member] | None:
    """In place of its hint, each has None, or one more annotation."""
    if issubclass(kind, msgspec.Struct):
        return [Member(f.name, None, f.required, f.default) for f in msgspec.structs.fields(kind)]
    if dataclasses.is_dataclass(kind):
        return [_of_dataclass(each) for each in dataclasses.fields(kind)]
    if hasattr(kind, "__required_keys__"):
        return [Member(name, None, name in kind.__required_keys__) for name in kind.__annotations__]
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        given = kind._field_defaults
        return [Member(n, None, n not in given, given.get(n, NO_DEFAULT)) for n in kind._fields]
    if hasattr(kind, "__attrs_attrs__"):
        return [Member(each.name, None, default=each.default) for each in kind.__attrs_attrs__]
    return None


def _of_dataclass(field: dataclasses.Field[Any]) -> Member:
    default = NO_DEFAULT if field.default is dataclasses.MISSING else field.default
    is_required = default is NO_DEFAULT and field.default_factory is dataclasses.MISSING
    # pydantic takes these for the arguments of a Field.
    if limits := {key: field.metadata[key] for key in BOUNDS + SIZES if key in field.metadata}:
        import pydantic

        return Member(field.name, pydantic.Field(**limits), is_required, default)
    return Member(field.name, None, is_required, default)


def _type_arguments(hint: Any) -> dict[type, dict[TypeVar, Any]]:
    """For a class and each of its bases, what its type variables stand for."""
    kind = get_origin(hint) or hint
    own = dict(zip(getattr(kind, "__parameters__", ()), get_args(hint), strict=False))
    given = {kind: own}
    for base in getattr(kind, "__dict__", {}).get("__orig_bases__", getattr(kind, "__bases__", ())):
        if get_origin(base) is not typing.Generic:
            given = _type_arguments(_filled(base, own)) | given
    if hasattr(kind, "__required_keys__"):  # A TypedDict passes off its bases' keys as its own.
        given[kind] = {key: value for each in given.values() for key, value in each.items()} | own
    return given


def _filled(hint: Any, given: dict[TypeVar, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return given.get(hint, hint)
    variables = getattr(hint, "__parameters__", ()) if given and get_origin(hint) else ()
    return hint[tuple(given.get(each, each) for each in variables)] if variables else hint


def is_alias(hint: object) -> bool:
    return type(hint).__name__ == "TypeAliasType"


def _value(alias: Any) -> Any:
    holder = types.SimpleNamespace(__annotations__={"value": alias.__value__})
    names = getattr(sys.modules.get(alias.__module__), "__dict__", {})
    return typing.get_type_hints(holder, names, {alias.__name__: alias}, True)["value"]


def _mentions(hint: Any, alias: object, seen: list[object]) -> bool:
    kind = get_origin(hint) or hint
    if is_alias(kind) and kind not in seen:
        seen.append(kind)
        if kind is alias or _mentions(_value(kind), alias, seen):
            return True
    return any(_mentions(each, alias, seen) for each in get_args(hint))
