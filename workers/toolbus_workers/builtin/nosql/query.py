"""A query, read from the forms in which models send its parts."""

from dataclasses import dataclass
from typing import Any

import msgspec

from toolbus import ToolError
from toolbus_workers.builtin.nosql import guard, order

Document = dict[str, object]
EXAMPLES = {
    "$oid": '"65f1c2a4e13b7d0012ab34cd"',
    "$date": '"2024-02-29T12:00:00Z"',
    "$numberDecimal": '"1.10"',
    "$numberDouble": '"NaN"',
    "$numberInt": '"1"',
    "$numberLong": '"9007199254740993"',
    "$uuid": '"3b241101-e2bb-4255-8caf-4136c566a962"',
    "$binary": '{"base64": "AP8=", "subType": "00"}',
    "$regularExpression": '{"pattern": "^a", "options": "i"}',
    "$timestamp": '{"t": 1709208000, "i": 1}',
    "$minKey": "1",
    "$maxKey": "1",
}
"""How a query writes each value that JSON lacks."""
_FLAGS = {"1": True, "true": True, "0": False, "false": False}


@dataclass(frozen=True)
class Query:
    """It has passed the guard. Its values are still Extended JSON."""

    collection: str
    filter: Document
    projection: Document
    sort: Document
    pipeline: list[Document]
    """Empty for a find."""
    collections: set[str]
    """All that it reads."""

    @classmethod
    def of(
        cls, collection: str, filter: object, projection: object, sort: object, pipeline: object
    ) -> "Query":
        try:
            filter = _parsed("filter", filter, dict) or {}
            projection = _parsed("projection", projection, dict) or {}
            sort = order.sort_keys(_parsed("sort", sort, dict | list) or {})
            pipeline = _parsed("pipeline", pipeline, list) or []
            guard.check_operators([filter, projection, sort, pipeline])
            filter, pipeline = _with_flags(filter), _with_flags(pipeline)
            projection = _with_flags(projection, takes_flags=True)
            collections = {guard.collection_name(collection), *guard.collections_in(pipeline)}
        except RecursionError:
            raise ToolError("The query is nested too deeply.") from None
        if pipeline and (filter or projection or sort):
            raise ToolError(
                "A pipeline takes no filter, projection or sort beside it. "
                "Put them in it, as $match, $project and $sort stages."
            )
        return cls(collection, filter, projection, sort, pipeline, collections)


def _with_flags(given: Any, takes_flags: bool = False) -> Any:
    """MongoDB takes the text "false" for true, and projects "1" as that text, without a word."""
    if isinstance(given, str):
        return _FLAGS.get(given.lower(), given) if takes_flags else given
    if isinstance(given, list):
        return [_with_flags(each) for each in given]
    if not isinstance(given, dict) or "$literal" in given:
        return given
    return {
        key: _with_flags(each, key in ("$exists", "$project") or (takes_flags and key[:1] != "$"))
        for key, each in given.items()
    }


def _parsed(name: str, given: object, kind: Any) -> Any:
    """Models often send an object or a list as text."""
    if isinstance(given, str):
        try:
            given = msgspec.json.decode(given.strip() or "null")
        except ValueError as error:
            raise ToolError(
                f"`{name}` is not JSON ({error}). Put names and text in double quotes, and write "
                '{"$oid": "..."} for ObjectId(), {"$date": "..."} for ISODate(), and '
                '{"$regex": "..."} for /.../.'
            ) from None
    if given is not None and not isinstance(given, kind):
        raise ToolError(f"`{name}` must be a JSON {'object' if kind is dict else 'list'}.")
    return given
