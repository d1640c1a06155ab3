"""The NoSQL tools before they connect. tests/interop/builtin/test_mongodb.py has the rest."""

import json
import subprocess
import sys

import pytest

from tests.rig.nosql import NoSQLTools
from toolbus import PermissionDeniedError, ToolError
from toolbus.model.errors import SetupError
from toolbus_workers.builtin.nosql import notes, order, values
from toolbus_workers.builtin.nosql.query import Query
from toolbus_workers.builtin.query_limits import BoundedPage

BY_ID = {"$sort": {"_id": 1}}
NESTINGS = [
    lambda stage: stage,
    lambda stage: {"$lookup": {"from": "a", "as": "b", "pipeline": [stage]}},
    lambda stage: {"$unionWith": {"coll": "a", "pipeline": [stage]}},
    lambda stage: {"$facet": {"a": [{"$unionWith": {"pipeline": [stage]}}]}},
    lambda stage: {"$facet": {"pipeline": [], "b": [stage]}},
]


def query(collection="items", filter=None, projection=None, sort=None, pipeline=None):
    return Query.of(collection, filter, projection, sort, pipeline)


@pytest.mark.parametrize(
    "stage",
    [
        {"$out": "copy"},
        {"$merge": {"into": "copy"}},
        {"$currentOp": {}},
        {"$listSessions": {}},
        {"$listLocalSessions": {}},
        {"$collStats": {}},
        {"$changeStream": {}},
        {"$match": {"$or": [{"$where": "true"}]}},
        {"$group": {"_id": 1, "a": {"$accumulator": {}}}},
        {"$lookup": {"from": {"db": "other", "coll": "a"}, "as": "b"}},
        {"$lookup": {"db": "other", "from": "a", "as": "b"}},
        {"$unionWith": {"db": "other", "coll": "a"}},
        {"$unionWith": "system.views"},
        {"$graphLookup": {"from": "system.profile"}},
    ],
    ids=json.dumps,
)
def test_a_stage_is_refused_at_any_depth(stage):
    for nest in NESTINGS:
        for pipeline in ([nest(stage)], json.dumps([nest(stage)])):
            with pytest.raises(PermissionDeniedError, match="allowed"):
                query(pipeline=pipeline)


@pytest.mark.parametrize("part", ["filter", "projection", "sort"])
def test_code_is_refused_in_every_part_of_a_find(part):
    for code in (
        {"$function": {}},
        {"$_internalJsEmit": {}},
        {"$literal": {"$code": "1"}},
        {"$literal": 1, "b": {"$function": {}}},
    ):
        with pytest.raises(PermissionDeniedError, match="allowed"):
            query(**{part: {"a": {"$add": [code]}}})


def test_the_servers_own_collections_are_refused():
    with pytest.raises(PermissionDeniedError):
        query("system.js")


def test_data_that_looks_like_an_operator_is_allowed():
    stage = {"$set": {"a": "$out", "b": {"$literal": [{"$function": 1}]}, "pipeline": [{"x": 1}]}}
    read = [query(pipeline=[nest(stage)]).collections for nest in NESTINGS]
    assert read == [{"items"}, {"items", "a"}, {"items", "a"}, {"items"}, {"items"}]


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({"filter": "{_id: ObjectId('1')}"}, r"not JSON.*\$oid"),
        ({"filter": "[]"}, "must be a JSON object"),
        ({"filter": '{"a":' * 5000 + "1" + "}" * 5000}, "too deeply"),
        ({"sort": '["name"]'}, "Write a sort as"),
        ({"pipeline": '{"$match": {}}'}, "must be a JSON list"),
        ({"pipeline": [{"$match": {}, "$limit": 1}]}, "one key"),
        ({"pipeline": [{"$mach": {}}]}, r"Did you mean '\$match'"),
        ({"pipeline": [{"name": "tea"}]}, r"Put a filter in \$match"),
        ({"pipeline": [{"$lookup": "sales"}]}, "takes an object"),
        ({"pipeline": [{"$limit": 1}], "filter": {"a": 1}}, "Put them in it"),
    ],
)
def test_a_malformed_query_gets_advice(given, advice):
    with pytest.raises(ToolError, match=advice):
        query(**given)


def test_empty_parts_count_as_absent():
    assert query(filter="", projection="{}", sort=[], pipeline="null") == query()


@pytest.mark.parametrize(
    "value",
    [
        {"$oid": "tea"},
        {"$oid": None},
        {"$date": "yesterday"},
        {"$date": "2024-02-29", "$lt": 1},
        {"$numberDecimal": "1,10"},
        {"$numberLong": str(2**63)},
        {"$binary": "AP8="},
        {"$uuid": 1},
    ],
    ids=json.dumps,
)
def test_a_malformed_value_gets_an_example_that_is_valid(value):
    with pytest.raises(ToolError) as caught:
        values.from_json({"a": [value]})
    example = json.loads(str(caught.value).partition("like ")[2].rstrip("."))
    assert values.to_json(values.from_json(example)) == example


def test_an_order_is_added_only_where_there_is_none():
    match, limit, count = {"$match": {}}, {"$limit": 5}, {"$count": "n"}
    assert order.of_pipeline([match, limit], "c", ()) == [match, BY_ID, limit]
    assert order.of_pipeline([match, count], "c", ()) == [match, count]
    union = {"$unionWith": {"coll": "a", "pipeline": [BY_ID]}}
    assert order.of_pipeline([{"$unionWith": "a"}], "c", ()) == [BY_ID, union]
    (stage,) = order.of_pipeline([{"$sort": [{"b": 1}, {"a": "DESC"}]}], "c", ())
    assert list(stage["$sort"].items()) == [("b", 1), ("a", -1), ("_id", -1)]
    assert order.of_find({}, {"$natural": -1}) == {"$natural": -1}


def test_a_note_quotes_no_value():
    note = notes.about(query(filter={"tenant": "ab" * 12}), BoundedPage(1, 1000))
    assert "$oid" in note and "abab" not in note


def test_notes_warn_only_where_there_is_cause():
    typed = query(filter={"_id": {"$oid": "0" * 24}})
    assert "Plain text" not in notes.about(typed, BoundedPage(1, 1000))
    cut = BoundedPage(1, 1000, rows=[{}], is_cut=True)
    assert "random" not in notes.about(typed, cut)
    assert "random" in notes.about(query(pipeline=[{"$sample": {"size": 5}}]), cut)


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("postgresql://me:hunter2@db.invalid/shop", "must be like"),
        ("mongodb://me:hunter2@db.invalid", "must be like"),
        ("mongodb://me:a@hunter2@db.invalid/shop", "%40"),
        ("mongodb://me:12/hunter2@db.invalid/shop", "%2F"),
        ("mongodb://me:%hunter2@db.invalid/shop", "%25"),
        ("mongodb://db.invalid/shop?tls=hunter2", "valid options"),
        ("mongodb://me:hunter2@db.invalid/admin", "authSource"),
    ],
)
def test_a_wrong_url_is_not_quoted(tmp_path, recwarn, url, advice):
    with pytest.raises(SetupError, match=advice) as caught:
        NoSQLTools(tmp_path, url=url)
    assert "hunter2" not in str([caught.value, *(each.message for each in recwarn)])


def test_a_url_for_dns_is_accepted_without_a_look_up(tmp_path):
    assert NoSQLTools(tmp_path, url="mongodb+srv://me:x@cluster.db.invalid/shop").query


def test_the_missing_extra_is_named(tmp_path):
    (tmp_path / "toolbus.toml").write_text('[builtin.nosql]\nurl = "mongodb://db.invalid/shop"')
    program = (
        "import pathlib, sys; sys.modules.update(pymongo=None, bson=None);"
        "from toolbus.config.config_file import Config; from toolbus_workers import builtin;"
        "builtin.toolsets(Config.load(pathlib.Path('toolbus.toml')))"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert b"SetupError" in done.stderr and b"toolbus[mongodb]" in done.stderr


def test_a_flag_in_quotes_is_a_flag_only_where_one_belongs():
    found = query(filter={"a": {"$exists": "false"}, "b": "0"}, projection={"n": "1", "_id": "0"})
    assert found.filter == {"a": {"$exists": False}, "b": "0"}
    assert found.projection == {"n": True, "_id": False}
    kept = {"b": {"$literal": "1"}, "c": {"$toInt": "1"}, "d": {"$concat": ["0", "$a"]}}
    (stage,) = query(pipeline=[{"$project": {"a": {"x": "true"}, **kept}}]).pipeline
    assert stage == {"$project": {"a": {"x": True}, **kept}}
