"""References within a schema, and what depends on following them."""

import pytest

from toolbus.text.json_pointer import resolve
from toolbus.text.sensitive import marked_in

ROOT = {"a/b": {"~c": 1}, "list": [2, 3], "two words": 4}


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("#/a~1b/~0c", 1),
        ("#/list/1", 3),
        ("#/two%20words", 4),
        ("#/list/2", None),
        ("#/list/0/deeper", None),
        ("other.json#/list", None),
        (7, None),
    ],
)
def test_a_reference_leads_to_its_part_or_to_none(reference, expected):
    assert resolve(reference, ROOT) == expected


def test_a_mark_is_found_behind_a_percent_encoded_reference():
    schema = {
        "properties": {"word": {"$ref": "#/$defs/Hidden%3Cstring%3E"}},
        "$defs": {"Hidden<string>": {"type": "string", "writeOnly": True}},
    }
    assert marked_in(schema) == ("word",)
