"""Spells out what a `discriminator` implies: which subtypes there are, and the tag of each."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

from toolbus_workers.sources.openapi.document.document import (
    Document,
    Json,
    UnresolvedError,
    is_reference,
    items,
    table,
    text,
)
from toolbus_workers.sources.openapi.schemas.keywords import OTHER_TAGS, TAGS, required_by

_NOT_INHERITED = ("discriminator", "oneOf", "anyOf")


@dataclass
class _Family:
    common: Json
    """What every member has: the parent without its union, and a tag."""
    union: Json
    tags: dict[int, Json]
    """By the id of a subtype, the schema that adds its tag."""


class Subtypes:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._families: dict[int, _Family] = {}
        self._names = "#/definitions/" if document.is_swagger else "#/components/schemas/"

    def spelled_out(self, parts: list[Json]) -> list[Json]:
        """A parent alone stands for any of its subtypes. Beside one of them, it gives its tag."""
        found, last = [], []
        for part in parts:
            if not _tag_of(part):
                found.append(part)
                continue
            if id(part) not in self._families:
                self._families[id(part)] = self._family(part)
            family = self._families[id(part)]
            found.append(family.common)
            tags = [family.tags[id(each)] for each in parts if id(each) in family.tags]
            last += tags[-1:] or [family.union]
        return [*found, *last]

    def _family(self, parent: Json) -> _Family:
        tag, listed = _tag_of(parent), items(parent.get("oneOf") or parent.get("anyOf"))
        members = {id(self._target(each)): each for each in listed or self._heirs_of(parent)}
        mapped = defaultdict(list)
        for value, target in table(table(parent["discriminator"]).get("mapping")).items():
            schema = {"$ref": text(target) if is_reference(target) else self._reference(target)}
            mapped[key := id(self._target(schema))].append(value)
            if not listed:
                members.setdefault(key, schema)

        def having(rules: Json) -> Json:
            return {"properties": {tag: rules | {"readOnly": False}}, "required": [tag]}

        tags, union, taken = {}, [], []
        for key, member in members.items():
            name = unquote(text(table(member).get("$ref")).rpartition("/")[2]) or None
            # Without a mapping, a tag is its schema's name. Many services use others all the same.
            tags[key] = having({TAGS: mapped[key]} if key in mapped else {"example": name})
            added = tags[key] if listed else having({TAGS: mapped.get(key, [name])})
            union.append(added if key == id(parent) else {"allOf": [member, added]})
            taken.append(name)
        tags.pop(id(parent), None)
        if union and not (listed or mapped):
            union.append(having({OTHER_TAGS: taken}))
        common = {key: each for key, each in parent.items() if key not in _NOT_INHERITED}
        common["required"] = [*required_by(parent), tag]
        return _Family(common, {"anyOf": union}, tags)

    def _heirs_of(self, parent: Json) -> list[Json]:
        found, bases, reached = [], [parent], {id(parent)}
        for base in bases:
            for heir in ({"$ref": each} for each in self._heirs[id(base)]):
                if id(target := self._target(heir)) not in reached:
                    reached.add(id(target))
                    bases.append(target)
                    found.append(heir)
        return found

    @cached_property
    def _heirs(self) -> dict[int, list[str]]:
        """By the id of a schema, references to the named ones that have it in their `allOf`."""
        heirs = defaultdict(list)
        for name, schema in self._document.section("schemas", "definitions").items():
            for base in items(table(schema).get("allOf")):
                heirs[id(self._target(base))].append(self._reference(name))
        return heirs

    def _reference(self, name: object) -> str:
        return self._names + quote(text(name).replace("~", "~0").replace("/", "~1"))

    def _target(self, schema: Any) -> Any:
        with contextlib.suppress(UnresolvedError):
            if isinstance(reference := table(schema).get("$ref"), str):
                return self._document.target(reference)
        return schema


def _tag_of(schema: Json) -> str:
    """Swagger gives only the property's name."""
    written = schema.get("discriminator")
    return text(written.get("propertyName") if isinstance(written, dict) else written)
