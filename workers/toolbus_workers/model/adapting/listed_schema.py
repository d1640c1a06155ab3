"""The input schema that callers are shown of an adapted tool."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from toolbus.model.argument_shapes import UNIONS, ArgumentShape, Json, Path
from toolbus.telemetry.masking import masked
from toolbus.text.json_pointer import resolve
from toolbus_workers.model.adapting.plan import Plan
from toolbus_workers.model.adapting.references import without_leftovers

Change = Callable[[Json, str], Json]
"""Gives a copy of an object's schema, with one field changed."""
_ANNOTATIONS = {"title", "description", "default", "examples", "example"}
_DEPENDENCIES = ("dependentRequired", "dependencies")


def listed_schema(plan: Plan, sensitive: Collection[str]) -> Json:
    schema = original = plan.arguments.root
    for path, value in plan.defaults.items():
        is_secret = masked({path[-1]: value}, sensitive) != {path[-1]: value}
        shown = {} if is_secret else {"default": value}
        schema = _changed(schema, path, partial(_with_default, shown))
    supplied = (*plan.fixed, *plan.defaults)
    for path in dict.fromkeys(each[:end] for each in supplied for end in range(1, len(each))):
        if plan.is_made(path) and not plan.left_to_caller(path):
            schema = _changed(schema, path, _optional)
        elif plan.is_made(path):
            # A fixed field brings its object with it, whose other fields the caller must give.
            schema = _changed(schema, path, _demanded)
    for path in (*plan.fixed, *plan.hidden):
        schema = _changed(schema, path, _without, is_removal=True)
    return without_leftovers(original, schema)


def _changed(root: Json, path: Path, change: Change, is_removal: bool = False) -> Json:
    """Only the schemas on the path are copied, so what other arguments share stays as it is."""

    def visit(schema: Any, path: Path, above: tuple[int, ...]) -> Any:
        if not isinstance(schema, dict) or id(schema) in above:
            return schema
        name, new, above = path[0], dict(schema), (*above, id(schema))
        for key in schema.keys() & {"allOf", *UNIONS}:
            new[key] = [visit(each, path, above) for each in schema[key]]
        for key in schema.keys() & {"then", "else"}:
            new[key] = visit(schema[key], path, above)
        if is_removal and "oneOf" in new and new["oneOf"] != schema["oneOf"]:
            new = _as_any_of(new)
        if len(path) == 1:
            new = change(new, name)
        elif name in (fields := new.get("properties", {})):
            new["properties"] = fields | {name: visit(fields[name], path[1:], ())}
        if is_removal:
            new = _without_samples_of(new, path)
        if new.get("properties") == {} == schema.get("properties") and schema is not root:
            del new["properties"]  # It is a map, which an empty list of fields would close.
        target = resolve(schema.get("$ref"), root)
        if (own := visit(target, path, above)) != target:
            new = _inlined(new, own)
        return new

    is_known = path[-1] in ArgumentShape(root).at(path[:-1]).names
    is_in_map = ArgumentShape(root).at(path[:-1]).is_map
    return visit(root, path, ()) if is_known or is_in_map else root


def _as_any_of(schema: Json) -> Json:
    """The field that has gone may be what told the members of the union apart."""
    rest = {key: each for key, each in schema.items() if key not in ("oneOf", "discriminator")}
    union = {"anyOf": schema["oneOf"]}
    return rest | ({"allOf": [*rest.get("allOf", ()), union]} if "anyOf" in rest else union)


def _inlined(referrer: Json, target: Json) -> Json:
    rest = {key: each for key, each in referrer.items() if key != "$ref"}
    if any(rest[key] != target[key] for key in (rest.keys() & target.keys()) - _ANNOTATIONS):
        return rest | {"allOf": [*rest.get("allOf", ()), target]}
    return target | rest


def _optional(schema: Json, name: str) -> Json:
    new = {key: each for key, each in schema.items() if key != "required" or each != [name]}
    if "required" in new:
        new["required"] = [each for each in new["required"] if each != name]
    for key in new.keys() & _DEPENDENCIES:
        new[key] = {
            field: [e for e in needs if e != name] if isinstance(needs, list) else needs
            for field, needs in new[key].items()
        }
    return new


def _demanded(schema: Json, name: str) -> Json:
    if name not in schema.get("properties", ()) or name in schema.get("required", ()):
        return schema
    return schema | {"required": [*schema.get("required", ()), name]}


def _with_default(shown: Json, schema: Json, name: str) -> Json:
    new = _optional(schema, name)
    if isinstance(field := new.get("properties", {}).get(name), dict) or field is True:
        kept = {} if field is True else {key: field[key] for key in field if key != "default"}
        new["properties"] = new["properties"] | {name: kept | shown}
    return new


def _without(schema: Json, name: str) -> Json:
    new = _optional(schema, name)
    test = new.get("if")
    if isinstance(test, dict) and name in (*test.get("properties", ()), *test.get("required", ())):
        # Without the field the test would go wrong, so the tool alone makes it.
        new = {key: each for key, each in new.items() if key not in ("if", "then", "else")}
    for key in new.keys() & {"properties", *_DEPENDENCIES}:
        new[key] = {field: each for field, each in new[key].items() if field != name}
    return new


def _without_samples_of(schema: Json, path: Path) -> Json:
    """A model copies the examples that it is shown."""
    new = schema | {key: less(schema[key], path) for key in schema.keys() & {"default", "example"}}
    if isinstance(examples := schema.get("examples"), list):
        new["examples"] = [less(each, path) for each in examples]
    return new


def less(value: Any, path: Path) -> Any:
    """A copy of `value` without the field at `path`."""
    if not isinstance(value, dict) or path[0] not in value:
        return value
    if path[1:]:
        return value | {path[0]: less(value[path[0]], path[1:])}
    return {name: each for name, each in value.items() if name != path[0]}
