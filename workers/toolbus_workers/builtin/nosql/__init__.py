"""`[builtin.nosql]`: tools that read one MongoDB database."""

import importlib.util
from functools import partial
from typing import Annotated, Any

import msgspec

from toolbus_workers import Section, Toolset, readers
from toolbus_workers.builtin.nosql import notes
from toolbus_workers.builtin.nosql.answers import Collections, Documents
from toolbus_workers.builtin.nosql.query import Document, Query
from toolbus_workers.builtin.query_limits import (
    DEFAULT_LIMITS,
    LIMIT_KEYS,
    BoundedPage,
    Offset,
    policy_for,
)

KEYS: dict[str, readers.Reader] = {
    "url": str,  # A reader that refused it would have the password quoted in the message.
    "collections": readers.each(readers.text),
    **LIMIT_KEYS,
}

Limit = Annotated[int, msgspec.Meta(ge=0)]
# This keeps the defaults that an operator gives the parts of a find out of an aggregation.
_IN_PLACE_OF_A_FIND = msgspec.Meta(
    extra_json_schema={"x-replaces": ["filter", "projection", "sort"]}
)


def toolset(section: Section) -> Toolset:
    if not importlib.util.find_spec("pymongo"):
        raise section.mistake("MongoDB needs an extra: pip install 'toolbus[mongodb]'.")
    from toolbus_workers.builtin.nosql import reading, schema
    from toolbus_workers.builtin.nosql.mongodb import MongoDB

    settings: dict[str, Any] = DEFAULT_LIMITS | section.settings
    database = MongoDB(
        section, settings.get("url", ""), settings["time_limit"], settings.get("collections")
    )
    tools = Toolset()
    policy = policy_for(settings["time_limit"])

    def new_page(offset: int, limit: int | None = None) -> BoundedPage[Any]:
        most = settings["max_rows"]
        return BoundedPage(min(limit or most, most), settings["max_bytes"], offset)

    @tools.tool(read_only=True, risk=1, **policy)
    async def nosql_query(
        collection: str,
        filter: Document | str | None = None,
        projection: Document | str | None = None,
        sort: list[Document] | Document | str | None = None,
        pipeline: Annotated[list[Document] | str | None, _IN_PLACE_OF_A_FIND] = None,
        limit: Limit | None = None,
        offset: Offset = 0,
    ) -> Documents:
        """Read from the MongoDB database with a find or an aggregation. It can change nothing.

        Use nosql_schema first to learn the collections. Values that JSON lacks come as Extended
        JSON, and match only if you send them so: {"$oid": "65f1c2a4e13b7d0012ab34cd"},
        {"$date": "2024-02-29T12:00:00Z"}, {"$numberDecimal": "1.10"}.

        Args:
            collection: The name of the collection or view.
            filter: Which documents to find, such as {"total": {"$gt": 5}}. By default, all.
            projection: Which fields to give, such as {"name": 1}. By default, all.
            sort: The fields to sort by, the main one first: [{"total": -1}, {"name": 1}].
            pipeline: Aggregation stages, in place of filter, projection and sort. None may write
                or run JavaScript.
            limit: The most documents to give in this result.
            offset: How many documents to skip, to go on after a result that was cut.
        """
        query = Query.of(collection, filter, projection, sort, pipeline)
        page = new_page(offset, limit)
        await database.run(partial(reading.fill, query, page))
        return Documents(page.rows, page.is_cut, notes.about(query, page))

    @tools.tool(read_only=True, risk=1, **policy)
    async def nosql_schema(collection: str | None = None, offset: Offset = 0) -> Collections:
        """List the collections and views of the MongoDB database, with fields, types and indexes.

        Use it before you write a query. The fields are those of a sample, so rare ones can be
        missing.

        Args:
            collection: The name of one collection or view, to leave out the others.
            offset: How many collections to skip, to go on after a result that was cut.
        """
        page = new_page(offset)
        is_out_of_time = await database.run(partial(schema.fill, collection, page))
        return Collections(page.rows, page.is_cut, notes.about_schema(page, is_out_of_time))

    return tools
