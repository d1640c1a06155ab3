"""Text from callers and tools, made safe for a person to judge."""

import json
import re

_BLANK = re.compile(
    # Python counts these as printable: fillers, joiners, variation selectors and an empty braille.
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U0001d159\U000e0100-\U000e01ef]"
)


def visible(text: str) -> str:
    """With each character that shows as nothing, or moves others about, as a JSON escape."""
    return "".join(each if _shows(each) else json.dumps(each)[1:-1] for each in text)


def _shows(character: str) -> bool:
    return character == "\n" or (character.isprintable() and not _BLANK.match(character))


def plain_json(value: object) -> str:
    """The exact value, in which nothing can hide."""
    return visible(json.dumps(value, indent=2, ensure_ascii=False))
