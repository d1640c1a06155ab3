"""JSON Schemas from type hints. msgspec knows the standard types; the hooks add pydantic models."""

import itertools
import re
from enum import EnumType
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from toolbus_workers.sources.python.hints.members import options

WRITE_ONLY = msgspec.Meta(extra_json_schema={"writeOnly": True})


class WriteOnlyForPydantic:
    """pydantic does not read a `Meta`, so inside a model this marks the field."""

    def __get_pydantic_json_schema__(self, schema: object, handler: Any) -> dict[str, Any]:
        return {**handler(schema), "writeOnly": True}


Secret = Annotated[str, WRITE_ONLY, WriteOnlyForPydantic()]
"""A `str` whose value is masked in logs, spans, errors, dead letters and the audit log."""

ANY_VALUE = "Any JSON value."
_UNION_MEMBER = re.compile(r"[a-z-]+\[")
"""How pydantic names a member of a union in a path, as in `function-after[check(), int]`."""


def schema_of(hint: object, *, for_output: bool = False, as_part: bool = False) -> dict[str, Any]:
    """The schema of a type. Unless it is a part of another, the type itself is at its root."""
    borrowed: dict[str, Any] = {}

    def model_schema(model: Any) -> dict[str, Any]:
        if model is object:
            return {"description": ANY_VALUE}
        if not hasattr(model, "model_json_schema"):
            raise TypeError(f"{getattr(model, '__name__', model)} has no JSON form")
        schema = model.model_json_schema(mode="serialization" if for_output else "validation")
        return adopted(schema, borrowed)

    root = msgspec.json.schema(hint, schema_hook=model_schema)
    definitions = root.pop("$defs", {}) | borrowed
    return root | {"$defs": definitions} if as_part else rooted(root, definitions)


def adopted(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """`schema` without its `$defs`, which join `definitions`, renamed where they clash."""
    own = schema.get("$defs", {})
    if any(definitions.get(name, each) != each for name, each in own.items()):
        # One that looks the same may refer to one that does not, so all taken names change.
        text, names = msgspec.json.encode(schema).decode(), {}
        for name in (each for each in own if each in definitions):
            others = (f"{name}_{n}" for n in itertools.count(2))
            names[name] = next(each for each in others if each not in definitions | own)
            text = text.replace(f'"#/$defs/{name}"', f'"#/$defs/{names[name]}"')
        schema = msgspec.json.decode(text)
        own = {names.get(name, name): each for name, each in schema["$defs"].items()}
    definitions |= own
    return {key: value for key, value in schema.items() if key != "$defs"}


def rooted(root: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """One schema. Clients expect a type at its root, and no reference."""
    if reference := root.get("$ref"):
        name = reference.rpartition("/")[2]
        root = definitions[name] | {key: value for key, value in root.items() if key != "$ref"}
        if msgspec.json.encode(reference) not in msgspec.json.encode(definitions):
            del definitions[name]
    return root | ({"$defs": definitions} if definitions else {})


def choices_of(hint: object) -> list[object]:
    """The values that the `Literal`s and enums in a type allow."""
    choices: list[object] = []
    for option in options(hint):
        if get_origin(option) is Literal:
            choices += sorted((each for each in get_args(option) if each is not None), key=_order)
        elif isinstance(option, EnumType):
            choices += option
    return choices


def _order(choice: object) -> tuple[bool, Any]:
    return (False, choice) if isinstance(choice, int) else (True, str(choice))


def decode_model(model: Any, value: object) -> object:
    try:
        return value if model is object else model.model_validate(value)
    except ValueError as error:
        if not hasattr(error, "errors"):
            raise
        raise ValueError(problems_in(error)) from None


def problems_in(error: Any) -> str:
    """pydantic's own message quotes the input, cut at places where masking could miss a rest."""
    problems = []
    for each in error.errors():
        place = ".".join(step for step in map(str, each["loc"]) if not _UNION_MEMBER.match(step))
        problems.append(f"{place}: {each['msg']}" if place else each["msg"])
    return "; ".join(problems)


def encode_other(value: Any) -> object:
    """What msgspec cannot write, such as a model, a `Path` or a URL."""
    if hasattr(value, "model_dump"):
        return _encode_model(value)
    from pydantic_core import to_jsonable_python

    if isinstance(value, bool | tuple | None):  # msgspec asks about these only as a dict's keys.
        return next(iter(to_jsonable_python({value: None})))
    return to_jsonable_python(value, by_alias=True, bytes_mode="base64", fallback=_encode_model)


def _encode_model(value: Any) -> object:
    if not hasattr(value, "model_dump"):
        raise TypeError(f"{type(value).__name__} has no JSON form")
    return value.model_dump(mode="json", by_alias=True)


def as_json(value: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=encode_other))


def listed_default(value: object) -> Any:
    """Raises TypeError for one that is not listed, such as a `Path`, which may differ by worker."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_encode_model))
