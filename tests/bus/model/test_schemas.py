"""What a model is told about arguments that do not fit."""

from toolbus.model.schemas import Schema


def any_of(*types):
    return {"anyOf": [{"type": each} for each in types]}


def test_an_unknown_argument_gets_the_known_ones():
    schema = Schema({"properties": {"path": {}, "depth": {}}, "additionalProperties": False})
    assert schema.problems({"recursive": True}).endswith("unexpected): choose from path, depth")


def test_the_types_of_a_field_are_named_together():
    items = {"type": "array", "items": any_of("string", "number", "null")}
    schema = Schema({"properties": {"params": {"anyOf": [items, {"type": "null"}]}}})
    assert schema.problems({"params": [[1]]}) == (
        'params.0: the value is not of type "string" or "number" or "null", '
        'or params: the value is not of type "null"'
    )
