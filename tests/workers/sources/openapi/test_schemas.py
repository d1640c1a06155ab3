"""The schema of an operation's arguments."""

import json

import jsonschema
import pytest

from tests.rig.setups.apis import INTEGER, STRING, having, posting, ref
from toolbus.text.json_pointer import objects_in, resolve


def references(schema):
    return [each["$ref"] for each in objects_in(schema) if "$ref" in each]


async def test_a_recursive_schema_holds_all_that_it_refers_to(serve, rest):
    schemas = {
        "Comment": having(parent=ref("Comment"), author=ref("Person")),
        "Person": having(name=ref("Name")),
        "Name": having(["first"], first=STRING),
        "Unused": STRING,
    }
    api = await serve(posting(ref("Comment"), schemas))
    schema = api.schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    assert references(schema) and all(resolve(each, schema) for each in references(schema))
    assert "Unused" not in json.dumps(schema)
    assert not api.takes({"body": {"parent": {"parent": {"author": {"name": {}}}}}})
    await api.call({"body": (sent := {"parent": {"author": {"name": {"first": "Ada"}}}})})
    assert json.loads(rest.last.body) == sent


@pytest.mark.parametrize(
    "node",
    [
        {"allOf": [ref("Node"), having(n=INTEGER)]},
        having(n=INTEGER, child={"allOf": [ref("Node"), having(more=STRING)]}),
        having(n=INTEGER) | {"anyOf": [ref("Node"), having(more=STRING)]},
    ],
)
async def test_a_schema_that_builds_on_itself_is_served(serve, node):
    api = await serve(posting(ref("Node"), {"Node": node}))
    assert api.takes({"body": {"n": 1}}) and not api.takes({"body": {"n": "one"}})


async def test_a_reference_to_a_url_is_reported_and_not_fetched(serve, rest):
    url = f"{rest.url}/pet.json"
    api = await serve(posting(having(["pet"], pet={"$ref": url})))
    assert not rest.seen and not references(api.schema())
    assert f"the $ref {url} leads to another document" in api.tools["it"].warnings[0]
    assert api.takes({"body": {"pet": {"any": 1}}})


PET = having(["kind", "name"], kind=STRING, name=STRING)
CAT = {"allOf": [ref("Pet"), having(["lives"], lives=INTEGER)]}
DOG = {"allOf": [ref("Pet"), having(["bark"], bark=STRING)]}
MAPPING = {"Cat": "#/components/schemas/Cat", "Dog": "Dog"}
BY_KIND = {"propertyName": "kind"}
UNION = [ref("Cat"), ref("Dog")]


@pytest.mark.parametrize(
    ("schema", "parent"),
    [
        (ref("Pet"), {"discriminator": BY_KIND}),
        (ref("Pet"), {"discriminator": BY_KIND | {"mapping": MAPPING}}),
        (ref("Pet"), {"discriminator": BY_KIND | {"mapping": MAPPING}, "oneOf": UNION}),
        (ref("Cat"), {"discriminator": BY_KIND, "required": ["name"]}),
        ({"oneOf": UNION, "discriminator": BY_KIND | {"mapping": MAPPING}}, {"required": ["name"]}),
    ],
)
async def test_a_subtype_has_its_own_fields_its_parents_and_a_tag(serve, rest, schema, parent):
    schemas = {"Pet": PET | parent, "Cat": CAT, "Dog": DOG}
    api = await serve(posting(having(pets={"type": "array", "items": schema}), schemas))
    cat = {"kind": "Cat", "name": "Tom", "lives": 9}
    for left_out in cat:
        assert not api.takes({"body": {"pets": [{k: cat[k] for k in cat if k != left_out}]}})
    assert not api.takes({"body": {"pets": [cat | {"lives": "many"}]}})
    await api.call({"body": {"pets": [cat]}})
    assert json.loads(rest.last.body) == {"pets": [cat]}


@pytest.mark.parametrize("schema", [ref("Pet"), ref("Cat")])
async def test_a_tag_that_no_mapping_names_is_left_to_the_service(serve, schema):
    api = await serve(posting(schema, {"Pet": PET | {"discriminator": BY_KIND}, "Cat": CAT}))
    assert api.takes({"body": {"kind": "feline", "name": "Tom", "lives": 9}})


async def test_members_of_a_one_of_may_overlap(serve):
    api = await serve(posting({"oneOf": [having(a=STRING), having(b=STRING)]}))
    assert api.takes({"body": {"a": "x"}}) and not api.takes({"body": 5})


@pytest.mark.parametrize(
    ("version", "field", "takes_null"),
    [
        ("3.0.3", STRING | {"nullable": True}, True),
        ("3.0.3", STRING | {"nullable": True, "enum": ["a"]}, True),
        ("3.0.3", {"nullable": True, "allOf": [ref("Word")]}, True),
        ("3.0.3", {"nullable": True, "oneOf": [ref("Word")]}, True),
        ("3.0.3", STRING | {"nullable": False}, False),
        ("3.1.0", {"anyOf": [STRING, {"type": "null"}]}, True),
        ("3.1.0", {"type": ["string", "null"]}, True),
    ],
)
async def test_a_nullable_field_takes_its_type_and_null(serve, version, field, takes_null):
    api = await serve(posting(having(x=field), {"Word": STRING}, version))
    taken = [api.takes({"body": {"x": each}}) for each in ("a", None, 5)]
    assert taken == [True, takes_null, False]
    assert "nullable" not in json.dumps(api.schema())


async def test_a_flag_for_a_bound_becomes_the_bound(serve):
    bounds = {"minimum": 0, "exclusiveMinimum": True, "maximum": 9, "exclusiveMaximum": False}
    api = await serve(posting({"type": "number"} | bounds))
    assert api.schema()["properties"]["body"] == {
        "type": "number",
        "exclusiveMinimum": 0,
        "maximum": 9,
    }
    assert [api.takes({"body": each}) for each in (0.5, 0, 9)] == [True, False, True]


async def test_a_read_only_field_is_only_in_the_answer(serve, rest):
    stored = having(id=INTEGER | {"readOnly": True})
    pet = {"allOf": [ref("Stored"), having(["id", "name"], name=STRING)]}
    written = posting(ref("Pet"), {"Stored": stored, "Pet": pet})
    answer = {"content": {"application/json": {"schema": ref("Pet")}}}
    written["paths"]["/it"]["post"]["responses"]["200"] |= answer
    api = await serve(written)
    assert api.schema()["properties"]["body"] == having(["name"], name=STRING)
    assert api.tools["it"].listing["description"] == "POST /it gives an object with id, name"


@pytest.mark.parametrize(
    ("schema", "taken", "refused"),
    [
        ({"type": "string", "enum": [1, 2.5, True]}, "true", "3"),
        ({"type": "integer", "enum": ["1", "2"]}, 2, 3),
        ({"type": "array", "items": STRING, "enum": ["a"]}, ["a"], [1]),
        ({"type": "string", "pattern": "(?<"}, "a", 1),
        (having(a=STRING | {"required": True}), {"a": "x"}, {}),
        ({"type": "array", "items": [STRING, INTEGER]}, ["a", 1], [1, "a"]),
        (
            {"allOf": [having(a=STRING) | {"additionalProperties": False}, having(b=STRING)]},
            {"b": "x"},
            {"c": 1},
        ),
    ],
)
async def test_a_sloppy_schema_takes_what_it_means(serve, schema, taken, refused):
    api = await serve(posting(schema))
    assert api.takes({"body": taken}) and not api.takes({"body": refused})


async def test_a_password_is_marked_as_sensitive(serve):
    api = await serve(
        posting(having(word=STRING | {"format": "password"}, answer={"writeOnly": True}))
    )
    assert api.tools["it"].declared["sensitive"] == ("answer", "word")


async def test_a_schema_too_large_to_list_keeps_its_top(serve):
    def level(n):
        fields = {f"f{k}": STRING | {"description": "word " * 100} for k in range(20)}
        return having(["f0"], **fields, left=ref(f"L{n + 1}"), right=ref(f"L{n + 1}"))

    api = await serve(posting(ref("L0"), {f"L{n}": level(n) for n in range(500)}))
    assert "deepest parts are over 160 KiB" in api.tools["it"].warnings[0]
    assert api.takes({"body": {"f0": "a"}}) and not api.takes({"body": {"f0": "a", "left": {}}})


async def test_a_long_chain_of_references_is_not_nested(serve):
    chain = {f"L{n}": having(next=ref(f"L{n + 1}")) for n in range(600)} | {"L600": STRING}
    api = await serve(posting(ref("L0"), chain))
    assert not api.tools["it"].warnings
    assert not api.takes({"body": {"next": {"next": 5}}})
