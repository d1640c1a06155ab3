"""The order of documents. Each page runs its query again, so every run must give the same order.

Left to itself, MongoDB gives groups in a new order each time, and breaks ties by the limit.
"""

from typing import Any

from toolbus import ToolError

_BY_ID = {"$sort": {"_id": 1}}
_DIRECTIONS = {"asc": 1, "ascending": 1, "1": 1, "desc": -1, "descending": -1, "-1": -1}
# After one of these, the order in which the collection was read no longer shows.
_SET_THE_ORDER = {
    *("$sort", "$group", "$sortByCount", "$count", "$bucket", "$bucketAuto", "$facet"),
    *("$geoNear", "$sample", "$documents"),
}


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


def of_pipeline(pipeline: list[dict[str, Any]]) -> list[dict[str, Any]]:
    names = [next(iter(stage)) for stage in pipeline]
    stages: list[dict[str, Any]] = []
    for place, name in enumerate(names):
        options = pipeline[place][name]
        if name == "$sort" and options:
            options = _without_ties(sort_keys(options))
        elif name == "$unionWith":
            source: dict[str, Any] = {"coll": options} if isinstance(options, str) else options
            options = source | {"pipeline": of_pipeline(source.get("pipeline", []))}
        stages.append({name: options})
        if name == "$group" and names[place + 1 : place + 2] != ["$sort"]:
            stages.append(_BY_ID)
        elif name == "$sortByCount":
            stages.append({"$sort": {"count": -1, "_id": 1}})
    if _SET_THE_ORDER.isdisjoint(names):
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
    # In the last field's direction, one index serves a sort and its reverse.
    return sort | {"_id": -1 if list(sort.values())[-1:] == [-1] else 1}
