"""JSON as editors allow it: with comments and trailing commas."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from toolbus.model.errors import SetupError

# What the first group matches is passed over, so nothing inside a string is touched.
_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING}|[\[{{]\s*,)|,(?=\s*[\]}}])")


class Object(dict[str, Any]):
    """A JSON object that remembers which keys it was given twice."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        uses = Counter(key for key, _ in pairs)
        self.repeated = {key for key in uses if uses[key] > 1}


class Float(float):
    """A number that remembers how it was written, since `3.10` may be a version."""

    def __init__(self, text: str) -> None:
        self.text = text


def parse(text: str, path: Path | str) -> object:
    # Both are blanked out. Lines stay where they are, for the parser's errors.
    text = _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))
    try:
        document = json.loads(text, object_pairs_hook=Object, parse_float=Float)
        json.dumps(document, ensure_ascii=False).encode()  # Refuses half a surrogate pair.
    except json.JSONDecodeError as error:
        reason = error.msg.removesuffix(" at").removesuffix(" starting")
        raise SetupError(f"{path}, line {error.lineno}: not valid JSON. {reason}.") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path}: not valid JSON. {error}.") from None
    return document


def _blank(found: re.Match[str]) -> str:
    return found[1] or " " + "\n" * found[0].count("\n")
