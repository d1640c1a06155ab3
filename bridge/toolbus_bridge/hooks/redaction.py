"""Apply a redaction to one text, which may be JSON, where escapes hide what a pattern looks for."""

import json
import re
from collections.abc import Callable
from functools import partial

import msgspec

Change = Callable[[str], str]

_OPENS_JSON = re.compile(r"\ufeff?\s*+[\[{]")
# A string's end is optional, so that one without an end is scanned only once.
_STRING_OR_NUMBER = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|-?[0-9][0-9.eE+-]*+')
_OPEN_ESCAPE = re.compile(r"(?<!\\)(?:\\\\)*+\\(?:u[0-9a-fA-F]{0,3})?\Z")
_LOOK_BACK = 64


class Redaction:
    def __init__(self, pattern: str | re.Pattern[str] | Change, replacement: str) -> None:
        self._replacement = replacement
        self._in_text: Change
        self._in_json: Change
        if callable(pattern):
            self._in_text = self._in_json = pattern
        else:
            self._in_text = partial(re.compile(pattern).sub, replacement)
            self._in_json = partial(re.compile(pattern).sub, self._unless_in_escape)

    def __call__(self, text: str) -> str:
        """Only the values that change are written anew, so spacing and numbers stay exact."""
        if not (_OPENS_JSON.match(text) or "\\" in text):
            return self._in_text(text)
        # JSON Lines, or a sentence that quotes JSON, is not valid, but has escapes too.
        is_valid = _is_json(text)
        text = _STRING_OR_NUMBER.sub(partial(self._value, is_valid), text)
        # A pattern may span a key and its value.
        return self._in_json(text) if is_valid else self._in_text(text)

    def _value(self, is_valid: bool, match: re.Match[str]) -> str:
        written = value = match[0]
        if not (is_valid or "\\" in written):
            return written
        if written.startswith('"'):
            try:
                value = json.loads(written) if "\\" in written else written[1:-1]
            except ValueError:
                return written
        changed = self(value)
        return written if changed == value else json.dumps(changed, ensure_ascii=written.isascii())

    def _unless_in_escape(self, match: re.Match[str]) -> str:
        """The digits of an escape, or its `n`, are no part of the string that holds it."""
        start = match.start()
        is_in_escape = _OPEN_ESCAPE.search(match.string, max(0, start - _LOOK_BACK), start)
        return match[0] if is_in_escape and '"' not in match[0] else match.expand(self._replacement)


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text.removeprefix("\ufeff"), type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
