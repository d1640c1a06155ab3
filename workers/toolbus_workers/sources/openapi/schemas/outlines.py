"""What is the same about a shape in every tool's schema, worked out once for all of them."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from toolbus_workers.sources.openapi.document.document import Json, items
from toolbus_workers.sources.openapi.schemas.shapes import Shape, Use

_SMALL = 150
"""A shape of up to so many bytes, with no subschema, is written out wherever it is used."""
# The numbers of a document are a class of their own, which remembers how they were written.
encode = msgspec.json.Encoder(enc_hook=float).encode


class Written(dict[str, Any]):
    """A subschema that is complete."""


class Outline:
    def __init__(self, keywords: Json) -> None:
        uses = list(_uses_in(keywords))
        self.unresolved = [said for each in uses for said in each.unresolved]
        self.keywords: Json = _with_each_use(keywords, _written_if_small)
        self.inner = [each.shape for each in _uses_in(self.keywords)]
        """The shapes of the uses that are left in it."""
        self.size = len(encode(_with_each_use(self.keywords, _as_reference)))


def in_place(use: Use, schema: Json) -> Json:
    """The schema of its shape, with what the use adds to it."""
    return (_or_null(schema) if use.is_nullable else schema) | use.notes


def _written_if_small(use: Use) -> Use | Written:
    keywords = use.shape.keywords
    is_small = not any(_uses_in(keywords)) and len(encode(keywords)) <= _SMALL
    return Written(in_place(use, keywords)) if is_small else use


def _as_reference(use: Use) -> Json:
    """About the room that it takes beside its shape."""
    return use.notes | {"$ref": " " * 40}


def _with_each_use(value: Any, replace: Callable[[Use], object]) -> Any:
    if isinstance(value, Use):
        return replace(value)
    if isinstance(value, list):
        return [_with_each_use(each, replace) for each in value]
    if isinstance(value, dict) and type(value) is not Written:
        return {key: _with_each_use(each, replace) for key, each in value.items()}
    return value


def _uses_in(value: object) -> Iterator[Use]:
    if isinstance(value, Use):
        yield value
    elif type(value) is not Written and isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _uses_in(each)


def _or_null(schema: Json) -> Json:
    if schema.keys() & {"$ref", "const", "allOf", "anyOf"}:
        is_union = schema.keys() == {"anyOf"}
        return {"anyOf": [*(schema["anyOf"] if is_union else [schema]), {"type": "null"}]}
    for key, null in (("type", "null"), ("enum", None)):
        if key in schema and null not in items(schema[key]):
            schema = schema | {key: [*items(schema[key]), null]}
    return schema


class Outlines(dict[Shape, Outline]):
    """Those of one document."""

    def __missing__(self, shape: Shape) -> Outline:
        return self.setdefault(shape, Outline(shape.keywords))
