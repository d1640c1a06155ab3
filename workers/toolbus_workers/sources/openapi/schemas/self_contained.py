"""One tool's schema, written out from the graph of shapes."""

import json
import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from toolbus.model.schema_repair import repaired
from toolbus_workers.sources.openapi.document.document import Json, items
from toolbus_workers.sources.openapi.schemas.shapes import Shape, Use

MAX_SIZE = 160 * 1024
"""In bytes, roughly. It leaves room for the rest of the tool's definition."""
_MAX_INLINE_DEPTH = 16
_SMALL = 150


class SelfContained:
    """A shape stands where it is used, unless it is used twice. Then it is in `$defs`."""

    def __init__(self, root: Json) -> None:
        """`root` has a `Use` in place of each subschema."""
        self._uses = Counter[Shape]()
        self._small: set[Shape] = set()
        self._cut: set[Shape] = set()
        self._names: dict[Shape, str] = {}
        self._taken = Counter[str]()
        self._unwritten: list[Shape] = []
        unresolved = self._survey(root)
        schema = self._written(root, 0)
        # Writing one can add others to the list.
        definitions = {self._names[e]: self._written(e.keywords, 0) for e in self._unwritten}
        schema |= {"$defs": definitions} if definitions else {}
        # The round trip leaves only JSON's own types.
        self.schema, changes = repaired(json.loads(json.dumps(schema)))
        self.flaws = list(dict.fromkeys(unresolved))
        """Why it checks less than the document does."""
        if self._cut:
            self.flaws.append(f"its deepest parts are over {MAX_SIZE >> 10} KiB")
        self.flaws += [
            f"it is not valid, so toolbus has {each}" for each in changes if "left" in each
        ]

    def _survey(self, root: Json) -> list[str]:
        """Count the uses, from the top down, until the room is gone."""
        pending, room, unresolved = deque(_uses_in(root)), MAX_SIZE, []
        while pending:
            shape = (use := pending.popleft()).shape
            unresolved += use.unresolved
            self._uses[shape] += 1
            if self._uses[shape] > 1:
                continue
            inner = list(_uses_in(shape.keywords)) if room > 0 else []
            size = len(json.dumps(shape.keywords, default=_with_room)) if room > 0 else 0
            if not inner and 0 < size <= _SMALL:
                self._small.add(shape)
            elif 0 < size < room:
                room -= size
                pending += inner
            else:
                self._cut.add(shape)
        return unresolved

    def _written(self, value: Any, depth: int) -> Any:
        if isinstance(value, Use):
            schema = self._shape(value.shape, depth + 1)
            return (_or_null(schema) if value.is_nullable else schema) | value.notes
        if isinstance(value, list):
            return [self._written(each, depth) for each in value]
        if isinstance(value, dict):
            return {key: self._written(each, depth) for key, each in value.items()}
        return value

    def _shape(self, shape: Shape, depth: int) -> Json:
        if shape in self._cut:
            return {key: each for key, each in shape.keywords.items() if key == "type"}
        if shape in self._small or (self._uses[shape] == 1 and depth <= _MAX_INLINE_DEPTH):
            return dict(self._written(shape.keywords, depth))
        if shape not in self._names:
            name = re.sub(r"[^A-Za-z0-9_]+", "_", shape.name)[:80] or "Value"
            self._taken[name] += 1
            self._names[shape] = name if self._taken[name] == 1 else f"{name}-{self._taken[name]}"
            self._unwritten.append(shape)
        return {"$ref": f"#/$defs/{self._names[shape]}"}


def _with_room(use: Use) -> Json:
    """Stands in for a use while its holder is measured."""
    return use.notes | {"$ref": " " * 40}


def _uses_in(value: object) -> Iterator[Use]:
    if isinstance(value, Use):
        yield value
    elif isinstance(value, dict | list):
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
