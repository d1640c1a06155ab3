"""A document's schemas as a graph, in which every `$ref` is followed and every `allOf` merged.

A shape is made only when something reaches it, and once for all tools of the document.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from toolbus_workers.sources.openapi.document.document import (
    Document,
    Json,
    UnresolvedError,
    items,
    table,
)
from toolbus_workers.sources.openapi.schemas import keywords
from toolbus_workers.sources.openapi.schemas.subtypes import Subtypes

_UNIONS = ("oneOf", "anyOf")
_MEMBERS = ("items", "additionalProperties", "propertyNames")
_SHAPING = {*keywords.RULES, *_UNIONS, *_MEMBERS, "properties", "patternProperties", "prefixItems"}
_OPEN = {"additionalProperties": True}


@dataclass(eq=False)
class Use:
    """A shape in one place, with what is said about it there."""

    shape: "Shape"
    notes: Json
    is_nullable: bool = False
    is_read_only: bool = False
    unresolved: list[str] = field(default_factory=list)

    @property
    def properties(self) -> dict[str, "Use"]:
        return dict(self.shape.keywords.get("properties", {}))

    def alternatives(self) -> Iterator["Shape"]:
        """Its own shape, and those of which it is a union, however indirectly."""
        found = [self.shape]
        for shape in found:
            yield shape
            unions = (shape.keywords, *shape.keywords.get("allOf", ()))
            members = (use.shape for each in unions for use in each.get("anyOf", ()))
            found += (each for each in dict.fromkeys(members) if each not in found)


class Shape:
    def __init__(self, shapes: "Shapes", parts: list[Json], name: str) -> None:
        """A value must fit all `parts`. Where they differ, the later one is the more specific."""
        self._shapes, self._parts, self.name = shapes, parts, name

    @property
    def is_file(self) -> bool:
        return any(map(keywords.is_file, self._parts))

    @cached_property
    def keywords(self) -> Json:
        """JSON Schema for a request, with a `Use` in place of each subschema."""
        merged, use = keywords.rules_of(self._parts), partial(self._shapes.use, name=self.name)
        for key in _MEMBERS:
            if schemas := [each for each in self._all(key) if isinstance(each, dict) and each]:
                merged[key] = use(*schemas)
        for listed in (*self._all("items"), *self._all("prefixItems")):
            if isinstance(listed, list) and listed:
                merged["prefixItems"] = [use(each) for each in listed]
        for patterns in map(table, self._all("patternProperties")):
            merged["patternProperties"] = {key: use(each) for key, each in patterns.items()}
        # Members of a `oneOf` often overlap, which the service does not mind.
        unions = [items(each) for key in _UNIONS for each in self._all(key) if each]
        either = [{"anyOf": [use(each) for each in union]} for union in unions]
        # Beside a union, it would refuse the fields of the members.
        if self._all("additionalProperties")[-1:] == [False] and not unions:
            merged["additionalProperties"] = False
        return merged | self._fields() | ({"allOf": either} if either[1:] else dict(*either))

    @cached_property
    def every_property(self) -> dict[str, Use]:
        """Also those that only a response has."""
        written = defaultdict(list)
        for properties in map(table, self._all("properties")):
            for name, schema in properties.items():
                written[name].append(schema)
        return {name: self._shapes.use(*each, name=name) for name, each in written.items()}

    def _all(self, key: str) -> list[Any]:
        return [part[key] for part in self._parts if key in part]

    def _fields(self) -> Json:
        required = [name for part in self._parts for name in keywords.required_by(part)]
        off = {name for name, each in self.every_property.items() if each.is_read_only}
        fields = {
            "properties": {k: each for k, each in self.every_property.items() if k not in off},
            "required": [name for name in dict.fromkeys(required) if name not in off],
        }
        return {key: each for key, each in fields.items() if each}


class Shapes:
    def __init__(self, document: Document) -> None:
        self._document, self._subtypes = document, Subtypes(document)
        self._known: dict[tuple[int, ...], Shape] = {}
        self._uses: dict[tuple[int, ...], tuple[Use, object]] = {}
        """Each is kept with its schemas, so that their ids are not given out again."""

    def use(self, *schemas: Any, name: str = "") -> Use:
        """What fits all of these schemas. `name` serves if no reference gives one."""
        if (key := tuple(map(id, schemas))) not in self._uses:
            self._uses[key] = self._new_use(schemas, name), schemas
        return self._uses[key][0]

    def _new_use(self, schemas: tuple[Any, ...], name: str) -> Use:
        parts, names, unresolved = self._flattened(schemas)
        shaping = [each for each in self._subtypes.spelled_out(parts) if each.keys() & _SHAPING]
        if unresolved:  # What is missing may have allowed more fields.
            shaping.append(_OPEN)
        key = tuple(map(id, shaping))
        if key not in self._known:
            self._known[key] = Shape(self, shaping, next(iter(names), name))
        said = {key: each for part in parts for key, each in part.items()}
        is_nullable = said.get("nullable", said.get("x-nullable")) is True
        is_read_only = said.get("readOnly") is True
        return Use(self._known[key], keywords.notes_of(said), is_nullable, is_read_only, unresolved)

    def _flattened(self, schemas: tuple[Any, ...]) -> tuple[list[Json], list[str], list[str]]:
        """Each schema after those that it builds on, their names, and what could not be found."""
        parts, names, unresolved, seen = [], [], [], set()
        pending = [(each, False) for each in reversed(schemas)]
        while pending:
            schema, is_opened = pending.pop()
            if is_opened:
                parts.append(schema)
            elif isinstance(schema, dict) and id(schema) not in seen:
                seen.add(id(schema))
                pending.append((schema, True))
                pending += ((each, False) for each in reversed(items(schema.get("allOf"))))
                if isinstance(reference := schema.get("$ref"), str):
                    try:
                        pending.append((self._document.target(reference), False))
                        names.append(reference.rstrip("#").rpartition("/")[2])
                    except UnresolvedError as error:
                        unresolved.append(str(error))
        return parts, names, unresolved
