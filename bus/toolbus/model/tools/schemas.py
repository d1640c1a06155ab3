"""JSON Schema checks, with messages that a model can act on."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jsonschema_rs
import msgspec

from toolbus.text.json_pointer import objects_in

MAX_VALUES = 10_000
"""Finding every error costs a thousand times what a check does, so past this only one is found."""
_MAX_PROBLEMS = 5
_MAX_LENGTH = 300
_WRONG_TYPE = "the value is not of type "


class Schema:
    """A compiled schema. Raises ValueError for one that is not valid."""

    def __init__(self, schema: dict[str, Any]) -> None:
        # Never fetch a $ref, and never refuse a `format` that the tool itself might accept.
        # The mask keeps a huge or secret value out of the message.
        self._validator = jsonschema_rs.validator_for(
            schema, validate_formats=False, offline=True, mask="the value"
        )
        self._schema = schema
        self._fields = [] if "patternProperties" in schema else list(schema.get("properties", ()))

    def fits(self, value: object) -> bool:
        return self._validator.is_valid(value)

    def errors(self, value: object) -> Iterator[jsonschema_rs.ValidationError]:
        """All of them, which is slow for a value that `is_large`."""
        return self._validator.iter_errors(value)

    def problems(self, value: object) -> str | None:
        """What is wrong with `value`: each field, and what was expected of it."""
        if self._validator.is_valid(value):
            return None
        if is_large(value):
            return self._first_problem(value)
        return "; ".join(map(self._describe, itertools.islice(self.errors(value), _MAX_PROBLEMS)))

    def _first_problem(self, value: object) -> str:
        # Under `anyOf` or `oneOf`, even the first error holds all the errors of each branch.
        if not any("anyOf" in each or "oneOf" in each for each in objects_in(self._schema)):
            try:
                self._validator.validate(value)
            except jsonschema_rs.ValidationError as first:
                return self._describe(first)
        return f"something does not fit, and over {MAX_VALUES:,} values are too many to say what"

    def _describe(self, error: jsonschema_rs.ValidationError) -> str:
        if self._fields and error.schema_path == ["additionalProperties"]:
            return f"{error.message}: choose from {', '.join(self._fields)}"[:_MAX_LENGTH]
        parts: list[str] = []
        last = None
        for field, message in dict.fromkeys(_alternatives(error)):
            is_type = message.startswith(_WRONG_TYPE)
            if is_type and last == field:
                parts[-1] += f" or {message.removeprefix(_WRONG_TYPE)}"
            else:
                parts.append(f"{field}: {message}" if field else message)
            last = field if is_type else None
        return ", or ".join(parts)[:_MAX_LENGTH]


def is_large(json: object) -> bool:
    """Whether it holds more than MAX_VALUES values, at any depth."""
    values = [json]
    for value in values:
        if isinstance(value, dict | list):
            if len(values) + len(value) > MAX_VALUES + 1:
                return True
            values += value.values() if isinstance(value, dict) else value
    return False


def _alternatives(error: jsonschema_rs.ValidationError) -> Iterator[tuple[str, str]]:
    """Fields and their problems, of which any one would have to be mended."""
    branches = getattr(error.kind, "context", None)
    if branches and all(branches):
        # "Not valid under any of the schemas" does not say what would be.
        tags = [_wrong_tag(branch, len(error.instance_path)) for branch in branches]
        meant = [branch[0] for branch, tag in zip(branches, tags, strict=True) if not tag]
        for each in meant or filter(None, tags):
            yield from _alternatives(each)
    else:
        yield ".".join(map(str, error.instance_path)), error.message


def _wrong_tag(
    branch: list[jsonschema_rs.ValidationError], depth: int
) -> jsonschema_rs.ValidationError | None:
    """A field with one allowed value shows that this member of a union was not the one meant."""
    fields = (each for each in branch if len(each.instance_path) == depth + 1)
    return next((each for each in fields if each.schema_path[-1] == "const"), None)


def compiles(schema: dict[str, Any]) -> bool:
    try:
        Schema(schema)
    except (ValueError, jsonschema_rs.ReferencingError):
        return False
    return True


def compiled(schema: dict[str, Any] | None) -> Schema | None:
    """None for a schema that is missing or not valid, since no client can hold a result to it."""
    return _compiled(msgspec.json.encode(schema)) if schema else None


@functools.lru_cache(maxsize=256)
def _compiled(json: bytes) -> Schema | None:
    schema = msgspec.json.decode(json)
    return Schema(schema) if compiles(schema) else None


def flaw(schema: object) -> str | None:
    """Why a tool's declared schema cannot be used, if so."""
    if not isinstance(schema, dict):
        return "it is not a JSON object"
    try:
        Schema(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        import jsonschema  # Slow to import, and needed only to explain a flaw.

        try:
            checker: Any = jsonschema.validators.validator_for(
                schema, jsonschema.Draft202012Validator
            )
            checker.check_schema(schema, format_checker=None)
        except jsonschema.SchemaError as clearer:
            return f"{clearer.json_path}: {clearer.message}"[:_MAX_LENGTH]
        return str(error).partition("\n")[0][:_MAX_LENGTH]
    return None
