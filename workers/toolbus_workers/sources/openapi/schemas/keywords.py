"""The keywords that hold no other schema, as JSON Schema 2020-12 spells them."""

import contextlib
import json
import re
from typing import Any

from toolbus_workers.sources.openapi.document.document import Json, items, table, text

_KEPT = (
    *("type", "format", "enum", "const", "pattern", "minLength", "maxLength", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "contentEncoding"),
    *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties", "contentMediaType"),
)
TAGS, OTHER_TAGS = "toolbus:tags", "toolbus:other-tags"
"""The values that a discriminator allows for a property, and those that it does not."""
RULES = (*_KEPT, "required", TAGS, OTHER_TAGS)
"""Whatever else a schema demands is left for the service to check."""
_TYPES: dict[str, type | tuple[type, ...]] = {
    "string": str,
    "integer": (int, float),
    "number": (int, float),
    "boolean": bool,
    "array": list,
    "object": dict,
}
_TEXT = re.compile(r"^text/|xml|yaml|jwt")
_MAX_DESCRIPTION, _MAX_EXAMPLE = 1000, 300


def is_file(schema: Json) -> bool:
    """Whether it stands for raw bytes, which an argument gives in base64."""
    is_raw = "contentMediaType" in schema and "contentEncoding" not in schema
    is_raw = is_raw and "json" not in text(schema["contentMediaType"])
    return is_raw or schema.get("format") == "binary" or schema.get("type") == "file"


def rules_of(parts: list[Json]) -> Json:
    rules: Json = {}
    for part in parts:
        own = {key: part[key] for key in _KEPT if key in part}
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(own.get(flag), bool) and own.pop(flag) and bound in own:
                own[flag] = own.pop(bound)
        rules |= own | ({"not": {"enum": part[OTHER_TAGS]}} if OTHER_TAGS in part else {})
    # Text is a file only in a form, and the body's description says so there.
    if any(map(is_file, parts)) and not _TEXT.search(text(rules.get("contentMediaType"))):
        return {"type": "string", "contentEncoding": "base64"}
    if "enum" in rules:
        rules["enum"] = _of_type(items(rules["enum"]), rules.get("type"))
    for tags in (_of_type(part[TAGS], rules.get("type")) for part in parts if TAGS in part):
        allowed = rules.get("enum") or ([rules["const"]] if "const" in rules else tags)
        rules["enum"] = [each for each in allowed if each in tags] or allowed
    return {key: each for key, each in rules.items() if key != "enum" or each}


def _of_type(choices: list[Any], kind: object) -> list[Any]:
    """Quotes get lost or added in YAML, and a list's `enum` is often that of its items."""
    if not isinstance(kind, str) or kind not in _TYPES:
        return choices
    fitting = []
    for each in choices:
        if kind == "string" and isinstance(each, int | float):
            each = text(each)
        elif kind != "string" and isinstance(each, str):
            with contextlib.suppress(ValueError, RecursionError):
                each = json.loads(each)
        if isinstance(each, _TYPES[kind]):
            fitting.append(each)
    return fitting


def required_by(schema: Json) -> list[str]:
    """Also the fields that say so themselves, as in JSON Schema's third draft."""
    fields = table(schema.get("properties")).items()
    flagged = [name for name, each in fields if table(each).get("required") is True]
    listed = schema.get("required")
    return [*map(text, listed if isinstance(listed, list) else ()), *flagged]


def notes_of(schema: Json) -> Json:
    """What helps a model to choose a value, and what marks one as secret."""
    notes = {key: True for key in ("deprecated", "writeOnly") if schema.get(key) is True}
    said: Json = {"description": shortened(text(schema.get("description")), _MAX_DESCRIPTION)}
    examples = schema.get("examples")
    example = schema.get("example", examples[0] if examples and type(examples) is list else None)
    said |= {"examples": [example]} if _is_short(example) else {}
    default = {"default": schema["default"]} if _is_short(schema.get("default")) else {}
    return {key: each for key, each in said.items() if each} | default | notes


def _is_short(value: object) -> bool:
    return value is not None and len(str(value)) <= _MAX_EXAMPLE


def shortened(said: str, limit: int) -> str:
    said = said.strip()
    return said if len(said) <= limit else f"{said[:limit].rsplit(None, 1)[0]} …"
