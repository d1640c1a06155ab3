"""Text as the terms of a full-text index, for SQLite's FTS5.

Its tokenizer stems English, but takes `camelCase` or a whole Chinese sentence for one word. So
store `indexed(text)` in a table that has `TOKENIZER`, and search it with `MATCH any_of(query)`.
"""

import re
import unicodedata
from itertools import pairwise

__all__ = ["TOKENIZER", "any_of", "indexed"]

TOKENIZER = "porter unicode61 remove_diacritics 2"

# Kana, Han and Hangul: scripts in which spaces do not mark where a word ends.
_UNSPACED = "\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af"
_RUN = re.compile(f"([{_UNSPACED}]+)|([^\\W_{_UNSPACED}]+)")
_ONE_UNSPACED = re.compile(f"[{_UNSPACED}]")
# Between "get" and "HTTP", and between "HTTP" and "Status", but not within "URLs".
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def terms(text: str) -> list[str]:
    """Lower-case words, the parts of `camelCase` ones too, and Chinese as pairs of characters."""
    found: list[str] = []
    for unspaced, word in _RUN.findall(unicodedata.normalize("NFKC", text)):
        if unspaced:
            found += [first + second for first, second in pairwise(unspaced)] or [unspaced]
        else:
            parts = _HUMP.split(word)
            found += [each.casefold() for each in ([word, *parts] if len(parts) > 1 else parts)]
    return found


def indexed(text: str) -> str:
    return " ".join(terms(text))


def any_of(query: str) -> str:
    """An FTS5 expression for rows that have any term of `query`. Nothing in it is an operator."""
    phrases = (
        # A lone character is in the index only as the start of pairs.
        f'"{term}"*' if _ONE_UNSPACED.fullmatch(term) else f'"{term}"'
        for term in dict.fromkeys(terms(query))
    )
    return " OR ".join(phrases) or '""'
