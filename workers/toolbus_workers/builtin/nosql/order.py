"""The order of documents. Each page runs its query again, so every run must give the same order.

Left to itself, MongoDB gives groups in a new order each time, and breaks ties by the limit.
"""

from collections.abc import Collection
from typing import Any

from toolbus import ToolError

_BY_ID = {"$sort": {"_id": 1}}
_DIRECTIONS = {"asc": 1, "ascending": 1, "1": 1, "desc": -1, "descending": -1, "-1": -1}
# After one of these, the order in which the collection was read no longer shows.
_SET_THE_ORDER = {
    *("$sort", "$group", "$sortByCount", "$count", "$bucket", "$bucketAuto", "$facet"),
    *("$geoNear", "$sample", "$documents"),
}
_KEEP_THE_ID = {"$match", "$limit", "$skip", "$sort", "$sample"}
_WHOLE_ID = "_toolbus_order"


def sort_keys(given: object) -> dict[str, Any]:
    """A list is allowed as well as an object, since some clients reorder an object's keys."""
    parts: list[Any] = given if isinstance(given, list) else [given]
    if not all(isinstance(part, dict) for part in parts):
        raise ToolError('Write a sort as [{"total": -1}, {"name": 1}], where -1 is descending.')
    return {
        field: _DIRECTIONS.get(way.lower(), way) if isinstance(way, str) else way
        for part in parts
        for field, way in part.items()
    }


def of_find(filter: dict[str, Any], sort: dict[str, Any]) -> dict[str, Any]:
    # A sort would overrule the order by distance.
    return {} if not sort and mentions(filter, "$near", "$nearSphere") else _without_ties(sort)


def of_pipeline(
    pipeline: list[dict[str, Any]], source: str | None, views: Collection[str]
) -> list[dict[str, Any]]:
    """A view may have an order of its own, so it is read as it comes."""
    names = [next(iter(stage)) for stage in pipeline]
    stages: list[dict[str, Any]] = []
    is_id_stored = source not in views
    for place, name in enumerate(names):
        options = pipeline[place][name]
        is_id_stored &= name in _KEEP_THE_ID
        if name == "$sort" and options:
            keys = sort_keys(options)
            stages += [{name: _without_ties(keys)}] if is_id_stored else _by_computed_id(keys)
        elif name == "$unionWith":
            other: dict[str, Any] = {"coll": options} if isinstance(options, str) else options
            inner = of_pipeline(other.get("pipeline", []), other.get("coll"), views)
            stages.append({name: other | {"pipeline": inner}})
        else:
            stages.append({name: options})
        if name == "$group" and names[place + 1 : place + 2] != ["$sort"]:
            stages += _by_computed_id({})
        elif name == "$sortByCount":
            stages += _by_computed_id({"count": -1}, direction=1)
    if _SET_THE_ORDER.isdisjoint(names) and source not in views:
        # A $match with $text has to stay the first stage.
        stages.insert(names[:1].count("$match"), _BY_ID)
    return stages


def can_change(*parts: object) -> bool:
    """Whether a query asks for an order that the next run need not repeat."""
    return mentions(list(parts), "$sample", "$sampleRate", "$rand")


def mentions(value: object, *operators: str) -> bool:
    if isinstance(value, dict):
        return any(key in operators or mentions(each, *operators) for key, each in value.items())
    return isinstance(value, list) and any(mentions(each, *operators) for each in value)


def _without_ties(sort: dict[str, Any]) -> dict[str, Any]:
    if "_id" in sort or "$natural" in sort:
        return sort
    return sort | {"_id": _last_direction(sort)}


def _by_computed_id(sort: dict[str, Any], direction: int | None = None) -> list[dict[str, Any]]:
    """Such an `_id` can be a list, which sorts by one item and never beside another list.

    Inside an object, it is compared as a whole.
    """
    return [
        {"$set": {_WHOLE_ID: {"id": "$_id"}}},
        {"$sort": sort | {_WHOLE_ID: direction or _last_direction(sort)}},
        {"$unset": _WHOLE_ID},
    ]


def _last_direction(sort: dict[str, Any]) -> int:
    """With ties broken in this direction, one index serves a sort and its reverse."""
    return -1 if list(sort.values())[-1:] == [-1] else 1
