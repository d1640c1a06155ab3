"""Finds the constraints in a type hint, at any depth, and says which library can enforce them.

msgspec and pydantic each skip the other's annotations without a word. Nothing here imports
pydantic, which only a worker that uses it should pay for.
"""

import numbers
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

import msgspec

from toolbus_workers.sources.python.hints.members import (
    BOUNDS,
    SIZES,
    is_a,
    is_alias,
    is_field,
    members_of,
    options,
    unwrapped,
)
from toolbus_workers.sources.python.hints.schemas import WRITE_ONLY, WriteOnlyForPydantic

_NOTES = ("Doc", "DocInfo", "Unit", "deprecated")
_HOOKS = ("__get_pydantic_core_schema__", "__get_pydantic_json_schema__")
_ANNOTATED_TYPES = ("Gt", "Ge", "Lt", "Le", "MultipleOf", "MinLen", "MaxLen", "Predicate", "Not")
_CANNOT_TAKE: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((int, float, bool), SIZES),
    **dict.fromkeys((str, bytes), BOUNDS),
    **dict.fromkeys((list, tuple, set, frozenset, dict), (*BOUNDS, "pattern")),
}


class _Found(NamedTuple):
    mark: Any
    """An item of `Annotated`, or a type that only pydantic can read."""
    place: str
    is_in_model: bool
    """Inside a class that pydantic reads by itself, out of our reach."""


def needs_pydantic(hint: object, place: str = "") -> bool:
    """Raises TypeError for an annotation that neither library would honour where it stands."""
    found = list(_walk(hint, place, False, []))
    for each in found:
        mark = each.mark
        if each.is_in_model and _restricts(mark):
            raise TypeError(f"{each.place} has {mark!r}, which pydantic ignores; use its Field")
        # What else a model holds, such as another library's marks, is between it and pydantic.
        is_constraint = is_a(mark, "annotated_types", "BaseMetadata") and not _is_note(mark)
        if is_constraint or _is_for_pydantic(each):
            _require_pydantics(mark, each.place)
    return any(map(_is_for_pydantic, found))


def has_meta(hint: object) -> bool:
    """Whether a `msgspec.Meta` in it restricts a value."""
    return any(_restricts(each.mark) for each in _walk(hint, "", False, []))


def is_read_by_pydantic(hint: Any) -> bool:
    """Whether this class, or alias that refers to itself, must go to pydantic as it is."""
    kind = get_origin(hint) or hint
    if not isinstance(kind, type):
        return is_alias(kind)
    if any(hasattr(kind, name) for name in (*_HOOKS, "__pydantic_fields__", "__pydantic_config__")):
        return True
    # These are methods such as `@field_validator`, on a plain dataclass.
    held = (each for base in kind.__mro__ for each in vars(base).values())
    return any(is_a(each, "pydantic", "PydanticDescriptorProxy") for each in held)


def _walk(hint: Any, place: str, is_in_model: bool, seen: list[object]) -> Iterator[_Found]:
    hint = unwrapped(hint)
    if get_origin(hint) is Annotated:
        base, marks = get_args(hint)[0], list(_flat(hint.__metadata__))
        if not is_in_model:
            _check_fit(base, marks, place)
        yield from (_Found(mark, place, is_in_model) for mark in marks)
        yield from _walk(base, place, is_in_model, seen)
        return
    if get_origin(hint) is Literal or (hint, is_in_model) in seen:
        return
    if is_alias(get_origin(hint) or hint) and not is_in_model:
        seen.append((hint, False))
        # It refers to itself, so it cannot be rewritten, and one library must read all of it.
        found = [each for m in members_of(hint) or () for each in _walk(m.hint, place, False, seen)]
        is_mixed = any(_is_for_pydantic(each) for each in found)
        yield from found
        yield from (each._replace(is_in_model=True) for each in found if is_mixed)
        return
    if is_read_by_pydantic(hint):
        # msgspec hands a model to pydantic by itself.
        if not (is_in_model or hasattr(hint, "model_json_schema")):
            yield _Found(_OnlyPydantic(), place, False)
        seen.append((hint, is_in_model))
        is_in_model = True
    seen.append((hint, is_in_model))
    try:
        members = members_of(hint)
    except NameError:
        if not is_in_model:
            raise
        members = None  # pydantic also looks for names in the function that defined the model.
    for member in members or ():
        owner = (get_origin(hint) or hint).__name__
        where = member.name if owner == "_Arguments" else f"{owner}.{member.name}"
        yield from _walk(member.hint, where, is_in_model, seen)
    for each in get_args(hint) if members is None else ():
        yield from _walk(each, place, is_in_model, seen)


class _OnlyPydantic:
    """Stands for a type such as `HttpUrl`, or a pydantic dataclass."""


def _flat(marks: Iterable[Any]) -> Iterator[Any]:
    for mark in marks:
        if getattr(mark, "__is_annotated_types_grouped_metadata__", False):
            yield from _flat(mark)
        else:
            yield mark
            yield from _flat(mark.metadata if is_field(mark) else ())


def _is_note(mark: object) -> bool:
    # `conint` and its kin put None for each constraint that they were not given.
    return isinstance(mark, str | WriteOnlyForPydantic | None) or type(mark).__name__ in _NOTES


def _is_for_pydantic(found: _Found) -> bool:
    return not (found.is_in_model or isinstance(found.mark, msgspec.Meta) or _is_note(found.mark))


def _restricts(mark: object) -> bool:
    names = (*BOUNDS, *SIZES, "tz", "extra_json_schema")
    is_meta = isinstance(mark, msgspec.Meta) and mark is not WRITE_ONLY
    return is_meta and any(getattr(mark, name) is not None for name in names)


def _require_pydantics(mark: object, place: str) -> None:
    kind = type(mark)
    if not (
        kind is _OnlyPydantic
        or any(hasattr(mark, hook) for hook in _HOOKS)
        or is_field(mark)
        or is_a(mark, "pydantic", "PydanticMetadata")
        # pydantic knows these by their exact class.
        or (kind.__module__ == "annotated_types" and kind.__name__ in _ANNOTATED_TYPES)
    ):
        raise TypeError(
            f"{place or 'its type'} has the annotation {getattr(mark, '__name__', kind.__name__)}, "
            "which neither pydantic nor msgspec enforces; use an AfterValidator, or remove it"
        )


def _check_fit(base: object, marks: list[Any], place: str) -> None:
    """pydantic would take `Annotated[list[int], Gt(0)]`, and then refuse every call."""
    if any(hasattr(mark, _HOOKS[0]) for mark in marks):
        return  # A validator may change the type first.
    for option in options(base):
        kind: Any = get_origin(option) or option
        for name in _CANNOT_TAKE.get(kind, ()):
            for limit in (getattr(mark, name, None) for mark in marks):
                if limit is not None and (name in SIZES or isinstance(limit, numbers.Number)):
                    where = place or "its type"
                    raise TypeError(f"{where} has {name}, which does not apply to {kind.__name__}")
