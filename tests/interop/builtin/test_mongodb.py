"""The NoSQL tools on a MongoDB that these tests start."""

import asyncio
import contextlib
import json
import logging
import uuid
from datetime import datetime

import pytest
from bson import Binary, DatetimeMS, Decimal128, Int64, MaxKey, ObjectId, Regex, Timestamp

from tests.rig import error_kind, free_port, text, wait_for
from tests.rig.nosql import NoSQLTools
from tests.rig.services.mongodb import PASSWORD, mongodb_server
from toolbus import PermissionDeniedError, ToolError, TransientError

ID, UUID = "65f1c2a4e13b7d0012ab34cd", "3b241101-e2bb-4255-8caf-4136c566a962"
VALUES = [
    (ObjectId(ID), {"$oid": ID}),
    (datetime(2024, 2, 29, 12, 0, 1, 1000), {"$date": "2024-02-29T12:00:01.001Z"}),
    (datetime(44, 3, 15), {"$date": "0044-03-15T00:00:00Z"}),
    (DatetimeMS(2**60), {"$date": {"$numberLong": str(2**60)}}),
    (DatetimeMS(-(2**60)), {"$date": {"$numberLong": str(-(2**60))}}),
    (Decimal128("12345678901234567890.10"), {"$numberDecimal": "12345678901234567890.10"}),
    (Int64(2**53 + 1), {"$numberLong": "9007199254740993"}),
    (Int64(7), 7),
    (2.0**62, {"$numberDouble": "4.611686018427388e+18"}),
    (1e30, 1e30),
    (float("nan"), {"$numberDouble": "NaN"}),
    (float("-inf"), {"$numberDouble": "-Infinity"}),
    (uuid.UUID(UUID), {"$uuid": UUID}),
    (b"\0\xff", {"$binary": {"base64": "AP8=", "subType": "00"}}),
    (Binary(bytes(16), 3), {"$binary": {"base64": "A" * 22 + "==", "subType": "03"}}),
    (Timestamp(5, 1), {"$timestamp": {"t": 5, "i": 1}}),
    (Regex("^z", "i"), {"$regularExpression": {"pattern": "^z", "options": "i"}}),
    (MaxKey(), {"$maxKey": 1}),
    ({"$ref": "items", "$id": ObjectId(ID)}, {"$ref": "items", "$id": {"$oid": ID}}),
    ({"a": 1, "$id": "x", "$ref": "#/y"}, {"a": 1, "$id": "x", "$ref": "#/y"}),
    ("$out", "$out"),
]
# It takes minutes for each document, and little memory.
STEPS = {"input": {"$range": [0, {"$add": ["$_id", 50_000]}]}, "initialValue": 0}
SLOW = {"$reduce": STEPS | {"in": {"$reduce": STEPS | {"in": {"$add": ["$$value", 1]}}}}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mongodb_server(tmp_path_factory.mktemp("mongodb")) as server:
        # It may write, so that only the guard keeps it from doing so.
        server.add_user("agent", {"role": "readWrite", "db": "shop"})
        shop = server.admin.shop
        tea = {"_id": ObjectId(ID), "name": "Tea", "at": datetime(2024, 2, 29), "price": 2}
        cake = {"name": "cake", "price": Decimal128("1.10"), "parts": [{"name": "flour"}]}
        shop.items.insert_many([tea, cake])
        shop.items.create_index("name", unique=True)
        shop.items.create_index([("name", "text")])
        shop.sales.insert_many({"_id": n, "day": n % 3, "tags": ["a", "b"]} for n in range(40))
        shop.typed.insert_many({"_id": n, "v": each} for n, (each, _) in enumerate(VALUES))
        sizes = (1, 15_000_000, 3000, 1200, 1200)
        shop.wide.insert_many({"_id": n, "text": "x" * size} for n, size in enumerate(sizes))
        shop.places.insert_many({"_id": n, "at": [9 - n, 0]} for n in range(3))
        shop.places.create_index([("at", "2d")])
        shop.command("create", "slow", viewOn="sales", pipeline=[{"$set": {"n": SLOW}}])
        yield server


@pytest.fixture
def tools(server, tmp_path):
    return NoSQLTools(tmp_path, url=server.url("agent"), max_rows=7, max_bytes=2000)


def operations(server):
    mine = {"$match": {"ns": "shop.sales"}}
    everything = {"$currentOp": {"allUsers": True, "idleCursors": True}}
    return [each.get("op", "cursor") for each in server.admin.admin.aggregate([everything, mine])]


async def all_pages(tools, collection, **query):
    found = []
    while True:
        page = await tools.query(collection, **query, offset=len(found))
        found += page.documents
        if not page.truncated:
            return found
        assert f"offset={len(found)}" in page.note


async def test_through_the_bus(rig, server):
    rig.config(f'[builtin.nosql]\nurl = "{server.url("agent")}"')
    worker = rig.start("worker", "builtin", *rig.options)
    bridge = await rig.bridge().offers("nosql_query", "nosql_schema")

    async def query(collection, **arguments):
        return await bridge.call("nosql_query", {"collection": collection, **arguments})

    typed = (await query("typed"))["structuredContent"]["documents"]
    assert [each["v"] for each in typed] == [shown for _, shown in VALUES]
    # In alphabetical order, _id would decide.
    for sort in ({"day": -1, "_id": 1}, [{"day": "desc"}, {"_id": 1}], '{"day": -1, "_id": 1}'):
        result = await query("sales", filter='{"day": {"$gt": 0}}', sort=sort, limit=2)
        assert [each["_id"] for each in result["structuredContent"]["documents"]] == [2, 5]
    refused = await query("items", pipeline=[{"$out": "copy"}])
    assert error_kind(refused) == "permission" and "$out" in text(refused)
    typo = await query("itmes")
    assert typo["isError"] and "Did you mean 'items'" in text(typo)
    listed = await bridge.call("nosql_schema", {"collection": "items"})
    assert listed["structuredContent"]["collections"][0]["fields"]["at"] == "date"
    assert await worker.stop() == 0
    assert PASSWORD not in worker.log


async def test_what_a_result_shows_finds_its_document(tools):
    documents = await all_pages(tools, "typed")
    assert len(documents) == len(VALUES)
    for document in json.loads(json.dumps(documents)):
        assert (await tools.query("typed", {"v": document["v"]})).documents == [document]


async def test_ordinary_queries_work(tools):
    async def names(**query):
        return [each["name"] for each in (await tools.query("items", **query)).documents]

    for filter, expected in [
        ({"name": {"$regex": "^t|^c", "$options": "i", "$ne": "cake"}}, ["Tea"]),
        ({"name": {"$in": [{"$regex": "^t", "$options": "i"}, "x"]}}, ["Tea"]),
        ({"at": {"$gte": {"$date": "2024-02-29"}}}, ["Tea"]),
        ({"at": {"$date": "2024-02-29T02:00:00+02:00"}}, ["Tea"]),
        ({"price": {"$numberDecimal": 1.1}}, ["cake"]),
        ({"$text": {"$search": "cake"}}, ["cake"]),
    ]:
        assert await names(filter=filter) == expected
        assert await names(pipeline=[{"$match": filter}]) == expected
    literal = [{"$limit": 1}, {"$project": {"_id": 0, "name": {"$literal": {"$where": "$out"}}}}]
    assert await names(pipeline=literal) == [{"$where": "$out"}]
    join = {"from": "sales", "as": "name", "pipeline": [{"$count": "n"}]}
    assert await names(pipeline=[{"$limit": 1}, {"$lookup": join}]) == [[{"n": 40}]]
    near = await tools.query("places", {"at": {"$near": [0, 0]}}, {"_id": 1})
    assert near.documents == [{"_id": 2}, {"_id": 1}, {"_id": 0}]


async def test_a_mistake_gets_advice_that_works(tools):
    for field, plain in [("_id", ID), ("_id", f"ObjectId('{ID}')"), ("at", "2024-02-29")]:
        result = await tools.query("items", {field: plain})
        assert not result.documents
        advised = json.loads(result.note.partition("the form ")[2].rstrip("."))
        advised = dict.fromkeys(advised, ID if field == "_id" else plain)
        assert (await tools.query("items", {field: advised})).documents[0]["name"] == "Tea"
    for query, advice in [
        ({"filter": {"price": {"$gtt": 1}}}, r"unknown operator: \$gtt"),
        ({"filter": {"a\0": 1}}, "rejected"),
        ({"filter": {"a": 10**400}}, "rejected"),
        ({"filter": {"a": "x" * 17_000_000}}, "16 MiB"),
        ({"sort": {"price": "up"}}, "rejected"),
        ({"pipeline": [{"$unionWith": "sale"}]}, "Did you mean 'sales'"),
        ({"pipeline": [{"$set": {"all": {"$range": [0, 2_000_000]}}}]}, "16 MiB"),
    ]:
        with pytest.raises(ToolError, match=advice):
            await tools.query("items", **query)


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ({"sort": {"day": 1}}, 40),
        ({"pipeline": [{"$sort": {"day": 1}}]}, 40),
        ({"pipeline": [{"$group": {"_id": {"$toString": "$_id"}}}]}, 40),
        ({"pipeline": [{"$sortByCount": {"$toString": "$_id"}}]}, 40),
        ({"pipeline": [{"$unwind": "$tags"}, {"$sort": {"day": 1}}]}, 80),
        (
            {
                "pipeline": [
                    {"$group": {"_id": {"$toString": "$_id"}, "n": {"$sum": 1}}},
                    {"$project": {"_id": 0, "key": "$_id", "n": 1}},
                    {"$sort": {"n": -1}},
                ]
            },
            40,
        ),
    ],
)
async def test_pages_neither_skip_nor_repeat(tools, server, query, count):
    found = await all_pages(tools, "sales", **query)
    assert len(found) == len(set(map(json.dumps, found))) == count
    assert not operations(server)


async def test_a_huge_document_can_be_skipped_or_trimmed(tools):
    for query in ({}, {"pipeline": [{"$match": {}}]}):
        pages = [await tools.query("wide", **query, offset=offset) for offset in range(5)]
        assert [[each["_id"] for each in p.documents] for p in pages] == [[0], [], [], [3], [4]]
        assert [page.truncated for page in pages] == [True, True, True, True, False]
        assert "skip it with offset=2" in pages[1].note and "2000 bytes" in pages[3].note
    assert len((await tools.query("wide", projection={"text": 0})).documents) == 5


async def test_a_slow_or_cancelled_query_stops_on_the_server(server, tmp_path):
    hasty = NoSQLTools(tmp_path, url=server.url("agent"), time_limit="500ms")
    patient = NoSQLTools(tmp_path, url=server.url("agent"), time_limit="1h", max_bytes=8_000_000)
    for query in ({"filter": {"$expr": SLOW}}, {"pipeline": [{"$set": {"n": SLOW}}]}):
        with pytest.raises(ToolError, match=r"stopped after 0\.5 s"):
            await hasty.query("sales", **query)
        await wait_for(lambda: not operations(server))
        call = asyncio.ensure_future(patient.query("sales", **query))
        await wait_for(lambda: operations(server))
        call.cancel()
        await wait_for(lambda call=call: call.cancelled() and not operations(server))


async def test_a_query_is_also_stopped_after_its_first_batch(server, tmp_path):
    # As BSON these lists fill a batch, and as JSON they do not fill the page.
    zeros = {"$map": {"input": {"$range": [0, 500_000]}, "in": 0}}
    pipeline = [{"$set": {"n": {"$cond": [{"$lt": ["$_id", 5]}, zeros, SLOW]}}}]
    patient = NoSQLTools(tmp_path, url=server.url("agent"), time_limit="1h", max_bytes=8_000_000)
    call = asyncio.ensure_future(patient.query("sales", pipeline=pipeline))
    await wait_for(lambda: "getmore" in operations(server))
    call.cancel()
    await wait_for(lambda: call.cancelled() and not operations(server))


async def test_a_query_is_stopped_behind_a_proxy_that_keeps_connections_open(server, tmp_path):
    port, writers = free_port(), []

    async def copy(reader, writer):
        writers.append(writer)
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)

    async def serve(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server.port)
        await asyncio.gather(copy(from_client, to_server), copy(from_server, to_client))

    url = server.url("agent").replace(f":{server.port}/", f":{port}/")
    patient = NoSQLTools(tmp_path, url=url, time_limit="1h")
    async with await asyncio.start_server(serve, "127.0.0.1", port):
        try:
            call = asyncio.ensure_future(patient.query("sales", {"$expr": SLOW}))
            await wait_for(lambda: operations(server))
            call.cancel()
            await wait_for(lambda: call.cancelled() and not operations(server))
        finally:
            for writer in writers:
                writer.close()


async def test_nothing_is_written_though_the_user_may_write(tools, server):
    for stage in ({"$out": "copy"}, {"$merge": "copy"}):
        with pytest.raises(PermissionDeniedError):
            await tools.query("items", pipeline=[stage])
    assert "copy" not in server.admin.shop.list_collection_names()


async def test_the_schema_shows_fields_and_indexes(server, tmp_path):
    tools = NoSQLTools(tmp_path, url=server.url("agent"), max_rows=4, time_limit="5s")
    first, rest = await tools.schema(), await tools.schema(offset=4)
    assert "offset=4" in first.note and not rest.truncated
    found = {each.name: each for each in first.collections + rest.collections}
    assert list(found) == ["items", "places", "sales", "slow", "typed", "wide"]
    assert found["items"].fields == {
        "_id": "objectId",
        "at": "date",
        "name": "string",
        "parts": "array of object",
        "parts.name": "string",
        "price": "decimal or int",
    }
    assert '{"name": 1} unique' in found["items"].indexes
    assert found["slow"].kind == "view" and "MaxTimeMSExpired" in found["slow"].note
    with pytest.raises(ToolError, match="Did you mean 'items'"):
        await tools.schema("item")


async def test_a_user_sees_only_what_it_may_read(server, tmp_path):
    grant = {"resource": {"db": "shop", "collection": "sales"}, "actions": ["find"]}
    server.admin.admin.command("createRole", "sales", privileges=[grant], roles=[])
    server.add_user("clerk", "sales")
    clerk = NoSQLTools(tmp_path, url=server.url("clerk"))
    (only,) = (await clerk.schema()).collections
    assert (only.name, only.fields["day"]) == ("sales", "int")
    with pytest.raises(PermissionDeniedError):
        await NoSQLTools(tmp_path, url=server.url("clerk", "other")).query("sales")


async def test_a_database_out_of_reach_is_transient_and_passwords_stay_hidden(
    server, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG)
    down = f"mongodb://agent:{PASSWORD}@127.0.0.1:{free_port()}/shop"
    for url in (down, server.url("agent", password=f"not-{PASSWORD}")):
        with pytest.raises(TransientError, match=r"^cannot connect to the database$"):
            await NoSQLTools(tmp_path, url=url).query("items")
    assert "Authentication failed" in caplog.text and PASSWORD not in caplog.text


@pytest.fixture
def depot(server):
    """A database for one test, and its URL."""
    database = server.admin.depot
    database.orders.insert_many(
        {"_id": n, "total": n, "tenant": "ab"[n % 2], "tags": ["a", f"t{n}"]} for n in range(30)
    )
    database.users.insert_one({"_id": "kim"})
    yield database, server.url("admin", "depot")
    server.admin.drop_database("depot")


async def test_only_the_chosen_collections_are_read(depot, tmp_path):
    tools = NoSQLTools(tmp_path, url=depot[1], collections=["orders"])
    assert [each.name for each in (await tools.schema()).collections] == ["orders"]
    assert (await tools.query("orders", pipeline=[{"$unionWith": "orders"}])).documents
    inner = {"from": "orders", "as": "a", "pipeline": [{"$unionWith": {"coll": "users"}}]}
    for ask in (
        lambda: tools.schema("users"),
        lambda: tools.query("users"),
        lambda: tools.query("orders", pipeline=[{"$unionWith": "users"}]),
        lambda: tools.query("orders", pipeline=[{"$graphLookup": {"from": "users"}}]),
        lambda: tools.query("orders", pipeline=[{"$facet": {"a": [{"$lookup": inner}]}}]),
    ):
        with pytest.raises(ToolError, match="no collection 'users'"):
            await ask()
    assert not (await NoSQLTools(tmp_path, url=depot[1], collections=[]).schema()).collections


async def test_a_view_keeps_its_own_order(depot, tmp_path):
    database, url = depot
    database.command("create", "top", viewOn="orders", pipeline=[{"$sort": {"total": -1}}])
    tools = NoSQLTools(tmp_path, url=url, max_rows=7)
    for collection, query, expected in [
        ("top", {}, range(29, -1, -1)),
        ("top", {"filter": {"tenant": "b"}, "projection": {"total": 1}}, range(29, 0, -2)),
        ("top", {"sort": {"total": 1}}, range(30)),
        ("top", {"pipeline": [{"$limit": 3}]}, [29, 28, 27]),
        ("users", {"pipeline": [{"$unionWith": "top"}, {"$limit": 3}]}, ["kim", 29, 28]),
    ]:
        assert [e["_id"] for e in await all_pages(tools, collection, **query)] == list(expected)


async def test_groups_whose_id_is_a_list_are_sorted_and_paged(depot, tmp_path):
    database, url = depot
    group = {"$group": {"_id": "$tags", "xs": {"$push": "$total"}}}
    database.command("create", "groups", viewOn="orders", pipeline=[group])
    tools = NoSQLTools(tmp_path, url=url, max_rows=7)
    expected = list(database.orders.aggregate(pipeline := [group, {"$sort": {"xs": 1}}]))
    assert await all_pages(tools, "orders", pipeline=pipeline) == expected
    assert await all_pages(tools, "groups", sort={"xs": 1}) == expected
    unsorted = await all_pages(tools, "orders", pipeline=[group])
    assert sorted(unsorted, key=lambda each: each["xs"]) == expected


async def test_slow_views_cut_the_schemas_page(depot, tmp_path):
    database, url = depot
    for n in range(12):
        database.command("create", f"slow{n}", viewOn="orders", pipeline=[{"$set": {"n": SLOW}}])
    tools = NoSQLTools(tmp_path, url=url, time_limit="1s")
    found = []
    while (page := await tools.schema(offset=len(found))).truncated:
        found += page.collections
        assert "time ran short" in page.note and f"offset={len(found)}" in page.note
    assert len({each.name for each in found + page.collections}) == 14


async def test_an_adapted_query(rig, depot):
    rig.config(
        f"""
        [builtin.nosql]
        url = "{depot[1]}"
        collections = ["orders"]
        [tools.nosql_query]
        fixed.collection = "orders"
        defaults = {{ sort = [{{ total = -1 }}], filter.tenant = "a", limit = 2 }}
        """
    )
    rig.start("worker", "builtin", *rig.options)
    bridge = await rig.bridge().offers("nosql_query")

    async def found(**arguments):
        return (await bridge.call("nosql_query", arguments))["structuredContent"]["documents"]

    assert [each["_id"] for each in await found(pipeline="[]")] == [28, 26]
    assert [each["_id"] for each in await found(filter='{"total": {"$lt": 6}}')] == [4, 2]
    assert await found(pipeline=[{"$count": "n"}]) == [{"n": 30}]
    assert error_kind(await bridge.call("nosql_query", {"collection": "users"})) == "validation"
    joined = await bridge.call("nosql_query", {"pipeline": [{"$unionWith": "users"}]})
    assert joined["isError"] and "no collection 'users'" in text(joined)
