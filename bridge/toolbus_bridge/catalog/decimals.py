"""Lets a caller send the number 19.99 for a Python tool's `Decimal`, which is listed as text.

Listing both forms would change the checksum of every such tool, and so break its pin.
"""

import copy
from typing import Any

from toolbus.text import json_pointer


def with_decimal_numbers(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema to check arguments against."""
    schema = copy.deepcopy(schema)
    for part in json_pointer.objects_in(schema):
        is_decimal = part.get("format") == "decimal" and part.get("type") == "string"
        # A number would slip past a rule that only text is held to.
        if is_decimal and not part.keys() & {"pattern", "minLength", "maxLength"}:
            part["type"] = ["string", "number"]
    return schema
