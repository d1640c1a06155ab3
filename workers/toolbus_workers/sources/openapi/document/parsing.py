"""The text of a document, in JSON or YAML, as JSON's values."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from toolbus.model.errors import SetupError
from toolbus_workers.config import jsonc

MAX_DOCUMENT = 64 * 2**20
MAX_NESTING = 200
_MAX_GROWTH = 20
"""How many times its own length, and a megabyte, a text may grow to through YAML's aliases."""
_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_MERGE = "<<"


def parse(text: str, name: str) -> Any:
    """Raises SetupError, which names the line."""
    if len(text) > MAX_DOCUMENT:
        raise SetupError(f"{name} is over the limit of {MAX_DOCUMENT >> 20} MiB.")
    if text.lstrip().startswith("<"):
        advice = "An API's documentation often has it beside the page, at /openapi.json."
        raise SetupError(f"{name} is no OpenAPI document, but a web page. {advice}")
    if text.lstrip().startswith("{") and not name.lower().endswith((".yaml", ".yml")):
        return jsonc.parse(text, name)
    try:
        return _from_yaml(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        began = error.context_mark.line + 1 if error.context_mark else line
        context = f", {error.context} from line {began}" if began != line else ""
        raise SetupError(
            f"{name}, line {line}: not valid YAML ({error.problem}{context})."
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise SetupError(f"{name}, line {line}: not valid YAML ({error.reason}).") from None


@dataclass
class _Open:
    """A list or a mapping whose end has not been read yet."""

    is_mapping: bool = False
    anchor: str | None = None
    size_before: int = 0
    items: list[Any] = field(default_factory=list)


def _from_yaml(text: str) -> Any:
    """PyYAML's own loader goes by YAML 1.1, in which `NO` is false and `2022-01-16` no string."""
    stack, size, most = [_Open()], 0, _MAX_GROWTH * len(text) + 2**20
    anchors: dict[str | None, tuple[Any, int]] = {}
    for event in yaml.parse(text, yaml.CSafeLoader):
        top, before, anchor = stack[-1], size, None
        if len(stack) == 1 and top.items and isinstance(event, yaml.CollectionStartEvent):
            raise _refusal(event, "a second document starts here")
        if isinstance(event, yaml.ScalarEvent):
            is_key = top.is_mapping and len(top.items) % 2 == 0
            is_text = is_key or not event.implicit[0]
            value = event.value if is_text else _plain(event.value)
            size, anchor = size + len(event.value) + 1, event.anchor
        elif isinstance(event, yaml.CollectionStartEvent):
            stack.append(_Open(isinstance(event, yaml.MappingStartEvent), event.anchor, size))
            if len(stack) > MAX_NESTING:
                raise _refusal(event, f"it nests more than {MAX_NESTING} levels deep")
            size += 1
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            value = _mapping(top.items) if stack.pop().is_mapping else top.items
            before, anchor = top.size_before, top.anchor
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _refusal(event, f"*{event.anchor} names nothing that has ended before it")
            value, its_size = anchors[event.anchor]
            if (size := size + its_size) > most:
                raise _refusal(event, f"aliases make it over {_MAX_GROWTH} times as long")
        else:
            continue
        if anchor:
            anchors[anchor] = value, size - before
        if len(stack) > 1 or value is not None:  # A `---` too many makes an empty document.
            stack[-1].items.append(value)
    return next(iter(stack[0].items), None)


def _refusal(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _plain(text: str) -> object:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return jsonc.Float(text)
    return _WORDS.get(text, text)


def _mapping(items: list[Any]) -> jsonc.Object:
    mapping = jsonc.Object(list(zip(map(str, items[::2]), items[1::2], strict=True)))
    if isinstance(mapping.get(_MERGE), dict | list):
        merged = mapping.pop(_MERGE)
        for each in merged if isinstance(merged, list) else [merged]:
            for key, value in each.items() if isinstance(each, dict) else ():
                mapping.setdefault(key, value)
    return mapping
