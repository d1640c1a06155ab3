"""Follows a `$ref` within one JSON document."""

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
