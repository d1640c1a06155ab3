"""Reading a tool's examples, from its decorator or from toolbus.toml."""

from collections.abc import Mapping
from typing import Any

import msgspec

from toolbus.config import values
from toolbus.model.bounds import too_deep
from toolbus.model.errors import SetupError
from toolbus.model.examples import Example

MAX_EXAMPLES = 50


def read_examples(given: object, where: str) -> tuple[Example, ...]:
    """Read Examples, or tables with their fields. An error quotes no value: it may be a secret."""
    listed = given if isinstance(given, list | tuple) else [given]
    if len(listed) > MAX_EXAMPLES:
        raise SetupError(f"{where}: a tool can have {MAX_EXAMPLES} examples, not {len(listed)}.")
    return tuple(_read(each, f"{where}, example {n}") for n, each in enumerate(listed, 1))


def _read(given: object, where: str) -> Example:
    if not isinstance(given, Example | Mapping):
        raise SetupError(f"{where}: expected an Example, or a table with request and arguments.")
    if isinstance(given, Mapping):
        values.read_table(given, dict.fromkeys(Example.__struct_fields__, lambda each: each), where)
    try:
        # Through JSON, so that dates, tuples and dataclasses are what a bridge will read.
        example = msgspec.json.decode(msgspec.json.encode(given, enc_hook=_dump), type=Example)
    except (TypeError, ValueError, RecursionError) as error:
        raise SetupError(f"{where}: {error}.") from None
    if too_deep([example.arguments, example.result]):
        raise SetupError(f"{where}: it nests too deeply.")
    if not example.request.strip():
        raise SetupError(f"{where}: request must say what a user would ask for.")
    if example.error and (example.contains or example.result is not msgspec.UNSET):
        raise SetupError(f"{where}: expect either an error or a result, not both.")
    return example


def _dump(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        raise TypeError(f"a value of type {type(value).__name__} is not JSON")
    return value.model_dump(mode="json", by_alias=True)
