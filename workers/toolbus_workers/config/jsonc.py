"""JSON as editors allow it: with comments and trailing commas."""

import json
import re
from pathlib import Path
from typing import Any

from toolbus.model.errors import SetupError

# What the first group matches is passed over, so nothing inside a string is touched.
_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING}|[\[{{]\s*,)|,(?=\s*[\]}}])")


class Object(dict[str, Any]):
    """A JSON object that remembers which keys it was given twice."""

    repeated: frozenset[str] = frozenset()

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self:
            self.repeated |= {key}
        super().__setitem__(key, value)


def _object(pairs: list[tuple[str, Any]]) -> Object:
    made = Object()
    for key, value in pairs:
        made[key] = value
    return made


def parse(text: str, path: Path) -> object:
    try:
        document = json.loads(_to_json(text), object_pairs_hook=_object)
        json.dumps(document, ensure_ascii=False).encode()  # Refuses half a surrogate pair.
    except json.JSONDecodeError as error:
        reason = error.msg.removesuffix(" at").removesuffix(" starting")
        raise SetupError(f"{path}, line {error.lineno}: not valid JSON. {reason}.") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path}: not valid JSON. {error}.") from None
    return document


def _to_json(text: str) -> str:
    """Blanks both out. Lines stay where they are, for the parser's errors."""
    return _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))


def _blank(found: re.Match[str]) -> str:
    return found[1] or " " + "\n" * found[0].count("\n")
