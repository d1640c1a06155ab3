"""Finds the objects of one JSON document, and follows a `$ref` within it."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote


def resolve(reference: object, root: Any) -> Any:
    """What a reference such as "#/$defs/Name" leads to in `root`, or None."""
    if not (isinstance(reference, str) and reference.startswith("#/")):
        return None
    for step in reference[2:].split("/"):
        members = {str(n): each for n, each in enumerate(root)} if isinstance(root, list) else root
        step = unquote(step).replace("~1", "/").replace("~0", "~")
        root = members.get(step) if isinstance(members, dict) else None
    return root


def objects_in(json: object) -> Iterator[dict[str, Any]]:
    """At any depth, in no particular order."""
    pending = [json]
    while pending:
        if isinstance(value := pending.pop(), dict):
            yield value
            pending += value.values()
        elif isinstance(value, list):
            pending += value
