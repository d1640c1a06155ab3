"""What a query may hold. MongoDB has no read-only connection, so the query itself is checked."""

import difflib
from collections.abc import Iterator
from typing import Any

from toolbus import PermissionDeniedError, ToolError

STAGES = (
    *("$addFields", "$bucket", "$bucketAuto", "$count", "$densify", "$documents", "$facet"),
    *("$fill", "$geoNear", "$graphLookup", "$group", "$limit", "$lookup", "$match", "$project"),
    *("$redact", "$replaceRoot", "$replaceWith", "$sample", "$set", "$setWindowFields", "$skip"),
    *("$sort", "$sortByCount", "$unionWith", "$unset", "$unwind"),
)
_WRITE = ("$out", "$merge")
_RUN_CODE = ("$where", "$function", "$accumulator")
# Each stage that reads a collection, and the key that names it.
_SOURCES = {"$lookup": "from", "$graphLookup": "from", "$unionWith": "coll"}


def check_operators(value: object, is_literal: bool = False) -> None:
    """Only a key can be an operator, and none inside a $literal is."""
    if isinstance(value, list):
        for item in value:
            check_operators(item, is_literal)
    elif isinstance(value, dict):
        for key, inner in value.items():
            if key == "$code" or not is_literal:
                _check_operator(key)
            check_operators(inner, is_literal or value.keys() == {"$literal"})


def _check_operator(key: str) -> None:
    if key in _WRITE:
        raise PermissionDeniedError(f"{key} is not allowed, since it writes; leave it out")
    if key in (*_RUN_CODE, "$code"):
        raise PermissionDeniedError(
            f"{key} is not allowed, since it is JavaScript; use operators, as with $expr"
        )
    # Some of these run JavaScript too, such as $_internalJsEmit.
    if key.startswith("$_"):
        raise PermissionDeniedError("the server's internal operators are not allowed")


def collections_in(pipeline: object) -> Iterator[str]:
    """Check every stage at every depth, and give the collections that they read."""
    if not isinstance(pipeline, list):
        raise ToolError("A pipeline must be a list of stages.")
    for stage in pipeline:
        name, options = _allowed(stage)
        if name == "$unionWith" and isinstance(options, str):
            yield collection_name(options)
        elif name == "$facet":
            for branch in _object(name, options).values():
                yield from collections_in(branch)
        elif name in _SOURCES:
            if "db" in _object(name, options):
                raise PermissionDeniedError("only this database is allowed, so leave out `db`")
            if _SOURCES[name] in options:
                yield collection_name(options[_SOURCES[name]])
            yield from collections_in(options.get("pipeline", []))


def collection_name(name: object) -> str:
    if not isinstance(name, str):
        raise PermissionDeniedError("only this database is allowed, so name a collection as text")
    if is_internal(name):
        raise PermissionDeniedError("the server's own collections are not allowed")
    return name


def is_internal(collection: str) -> bool:
    return collection.startswith(("system.", "$"))


def _allowed(stage: object) -> tuple[str, Any]:
    if not isinstance(stage, dict) or len(stage) != 1:
        raise ToolError('Each stage must be an object with one key: [{"$match": {}}, ...].')
    ((name, options),) = stage.items()
    if name in STAGES:
        return name, options
    if meant := difflib.get_close_matches(name[:100], STAGES, 1, cutoff=0.8):
        raise ToolError(f"There is no stage {name!r}. Did you mean {meant[0]!r}?")
    choices = f"the stages allowed are {', '.join(STAGES)}"
    if not name.startswith("$"):
        raise ToolError(f"{name[:100]!r} is no stage. Put a filter in $match; {choices}.")
    raise PermissionDeniedError(f"{name[:100]} is not allowed; {choices}")


def _object(stage: str, options: object) -> dict[str, Any]:
    if not isinstance(options, dict):
        raise ToolError(f"{stage} takes an object.")
    return options
