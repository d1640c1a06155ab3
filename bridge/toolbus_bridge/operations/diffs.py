"""The difference between two listings, written so that nothing in it can hide from a reader."""

import difflib
import json
import re
from typing import Any

from toolbus.text.printable import visible

_UP_TO_NEWLINE = re.compile(r"(?:[^\\]|\\[^n])*(?:\\n)?")


def diff(old: dict[str, Any] | None, new: dict[str, Any]) -> list[str]:
    """Lines that start with "-", "+" or a space, and "..." where equal lines are left out."""
    lines = list(difflib.unified_diff(_lines(old) if old else [], _lines(new), lineterm=""))
    return ["..." if line.startswith("@@") else line for line in lines[3:]]


def _lines(listing: dict[str, Any]) -> list[str]:
    lines = []
    for line in json.dumps(listing, indent=2, sort_keys=True, ensure_ascii=False).split("\n"):
        # A long description is easier to compare line by line.
        first, *rest = filter(None, _UP_TO_NEWLINE.findall(line))
        indent = " " * (len(line) - len(line.lstrip(" ")) + 2)
        lines += [first, *(indent + each for each in rest)]
    # JSON has doubled every backslash of the text, so an escape cannot be faked.
    return [visible(line) for line in lines]
