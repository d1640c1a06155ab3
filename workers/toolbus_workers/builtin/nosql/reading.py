"""Runs a find or an aggregation until a page is full."""

from typing import Any

import bson
from bson.errors import BSONError
from pymongo.asynchronous.command_cursor import AsyncCommandCursor

from toolbus_workers.builtin.nosql import order, values
from toolbus_workers.builtin.nosql.mongodb import Connection, rejected
from toolbus_workers.builtin.nosql.query import Document, Query
from toolbus_workers.builtin.query_limits import BoundedPage

_MOST_BSON_PER_JSON = 10
"""A list of digits is the worst case. So a larger document is refused without being decoded."""


async def fill(query: Query, page: BoundedPage[Document], connection: Connection) -> None:
    connection.require(query.collections)
    cursor: AsyncCommandCursor[Any] = await connection.database.cursor_command(
        _command(query, page, connection.views) | {"maxTimeMS": connection.milliseconds},
        read_preference=connection.database.read_preference,
        codec_options=values.CODEC,
        session=connection.session,
    )
    async with cursor.batch_size(page.max_rows + 1):
        async for document in cursor:
            if len(document.raw) > page.max_bytes * _MOST_BSON_PER_JSON:
                page.is_cut = True
            else:
                page.keep(values.to_json(document))
            if page.is_cut:
                break


def _command(query: Query, page: BoundedPage[Document], views: set[str]) -> Document:
    wanted = page.max_rows + 1  # The one more shows whether the page is the last.
    # A find's limit would be merged into a view's own sort, as a $limit would.
    is_view = query.collection in views and "$natural" not in query.sort
    try:
        command: Document = values.from_json(
            _aggregate(query, page.offset, wanted, views)
            if query.pipeline or is_view
            else _find(query, page.offset, wanted)
        )
        bson.encode(command)
    except (BSONError, OverflowError, RecursionError, ValueError) as error:
        raise rejected(error) from None
    return command


def _find(query: Query, offset: int, wanted: int) -> Document:
    return {
        "find": query.collection,
        "filter": query.filter,
        "projection": query.projection,
        "sort": order.of_find(query.filter, query.sort),
        "skip": offset,
        "limit": wanted,
        "batchSize": wanted,
    }


def _aggregate(query: Query, offset: int, wanted: int, views: set[str]) -> Document:
    find = {"$match": query.filter, "$sort": query.sort, "$project": query.projection}
    pipeline = query.pipeline or [{stage: part} for stage, part in find.items() if part]
    # A $limit would be merged into a $sort, which would then break ties differently on each page.
    stages = [*order.of_pipeline(pipeline, query.collection, views), {"$skip": offset}]
    return {"aggregate": query.collection, "pipeline": stages, "cursor": {"batchSize": wanted}}
