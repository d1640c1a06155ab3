"""The collections of a database, with the fields that a sample of their documents has."""

import itertools
import json
import time
from collections.abc import Iterator, Mapping

from pymongo.errors import OperationFailure

from toolbus_workers.builtin.nosql import guard, values
from toolbus_workers.builtin.nosql.answers import Collection
from toolbus_workers.builtin.nosql.mongodb import Connection
from toolbus_workers.builtin.query_limits import BoundedPage

_SAMPLE = 100
_SAMPLE_BYTES = 2**20
_SAMPLE_ITEMS = 20
_MAX_FIELDS = 200
# From the name of a value's class to MongoDB's name for its type, as $type takes it.
_TYPES = {
    "str": "string",
    "float": "double",
    "Int64": "long",
    "Decimal128": "decimal",
    "datetime": "date",
    "DatetimeMS": "date",
    "bytes": "binData",
    "Binary": "binData",
    "RawBSONDocument": "object",
    "list": "array",
    "NoneType": "null",
    "Code": "javascript",
}


async def fill(only: str | None, page: BoundedPage[Collection], connection: Connection) -> bool:
    """Returns whether the page was cut for lack of time."""
    # One more collection can take a fifth of the limit, and more on a busy server.
    last_start = time.monotonic() + connection.milliseconds / 2000
    named = [guard.collection_name(only)] if only else []
    connection.require(named)
    for name in (named or list(connection.kinds))[page.offset :]:
        if page.rows and time.monotonic() > last_start:
            page.is_cut = True
            return True
        page.keep(await _describe(connection, name))
        if page.is_cut:
            break
    return False


async def _describe(connection: Connection, name: str) -> Collection:
    types: dict[str, set[str]] = {}
    indexes, note = [], None
    try:
        types = await _sample(connection, name)
        if connection.kinds[name] != "view":
            listed = await connection.database[name].list_indexes(connection.session)
            indexes = [_index(each) async for each in listed]
    except OperationFailure as error:
        # One slow view, or one missing privilege, should not hide the other collections.
        note = f"It could not be read in full: {(error.details or {}).get('codeName')}."
    if len(types) > _MAX_FIELDS:
        note = f"Only {_MAX_FIELDS} of its fields are shown."
    shown = sorted(sorted(types, key=lambda path: path.count("."))[:_MAX_FIELDS])
    fields = {path: " or ".join(sorted(types[path])) for path in shown}
    return Collection(name, connection.kinds[name], fields, indexes, note)


async def _sample(connection: Connection, name: str) -> dict[str, set[str]]:
    """The newest documents have the fields that are in use now."""
    cursor = connection.database[name].find(
        sort=[("$natural", -1)] if connection.kinds[name] == "collection" else None,
        limit=_SAMPLE,
        max_time_ms=connection.milliseconds // 5,
        session=connection.session,
    )
    types: dict[str, set[str]] = {}
    size = 0
    async with cursor:
        async for document in cursor:
            for path, kind in itertools.islice(_fields(document), _MAX_FIELDS * 50):
                types.setdefault(path, set()).add(kind)
            if (size := size + len(document.raw)) > _SAMPLE_BYTES:
                break
    return types


def _fields(document: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Paths are as a filter spells them, so they pass through lists without an index."""
    for key, value in document.items():
        path = prefix + key
        is_filled_list = isinstance(value, list) and bool(value)
        for item in value[:_SAMPLE_ITEMS] if isinstance(value, list) and value else [value]:
            yield path, f"array of {_type(item)}" if is_filled_list else _type(item)
            if isinstance(item, Mapping):
                yield from _fields(item, f"{path}.")


def _type(value: object) -> str:
    name = type(value).__name__
    return _TYPES.get(name, name[0].lower() + name[1:])


def _index(index: Mapping[str, object]) -> str:
    keys = json.dumps(values.to_json(index["key"]), ensure_ascii=False)
    return f"{keys} unique" if index.get("unique") else keys
