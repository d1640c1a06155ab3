"""How a value is spelled in a path, a query, a header, a cookie or a form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote

import msgspec

from toolbus_workers.model.tool import InvalidArgumentsError
from toolbus_workers.sources.openapi.document.document import Json, table, text

Pair = tuple[str, str]
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}


def escaped(said: str) -> str:
    return quote(said, safe="")


def spelled(value: object) -> str:
    """As JSON spells it, never as Python does."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # It has passed for an integer, and must arrive as one.
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


@dataclass(frozen=True)
class Style:
    name: str = "form"
    explodes: bool = True
    is_json: bool = False
    """The document gives a media type for the value, and so no style."""

    @classmethod
    def of(cls, written: Json, default: str) -> Self:
        name = text(written.get("style")) or default
        is_json = any("json" in each for each in table(written.get("content")))
        return cls(name, written.get("explode", name == "form") is True, is_json)

    @property
    def spreads(self) -> bool:
        """Whether an object's fields go under their own names."""
        return self.explodes and not (self.is_json or self.name == "deepObject")

    def pairs(
        self, name: str, value: object, escape: Callable[[str], str] = escaped
    ) -> Iterator[Pair]:
        """For a query, a cookie or a form. The names are not escaped yet."""
        if self.is_json:
            yield name, escape(msgspec.json.encode(value).decode())
        elif self.name == "deepObject":
            yield from ((key, escape(each)) for key, each in _bracketed(name, value))
        elif self.explodes and isinstance(value, dict):
            yield from ((key, escape(word)) for key in value for word in _words(_own(value[key])))
        elif self.explodes:
            yield from ((name, escape(each)) for each in _words(value))
        elif words := _words(value):
            yield name, self._delimiter(escape).join(map(escape, words))

    def joined(self, name: str, value: object, escape: Callable[[str], str] = escaped) -> str:
        """For a path or a header."""
        if self.is_json:
            return escape(msgspec.json.encode(value).decode())
        words = [escape(each) for each in _words(value)]
        if is_keyed := self.explodes and isinstance(value, dict):
            words = [f"{key}={each}" for key, each in zip(words[::2], words[1::2], strict=True)]
        if self.name == "label":
            return "." + ("." if self.explodes else ",").join(words)
        if self.name == "matrix":
            start = ";" if is_keyed else f";{escape(name)}="
            return start + (start if self.explodes else ",").join(words)
        return self._delimiter(escape).join(words)

    def _delimiter(self, escape: Callable[[str], str]) -> str:
        return escape(_DELIMITERS[self.name]) if self.name in _DELIMITERS else ","


def _own(field: object) -> object:
    """An object within an object has no style, and goes as JSON."""
    return spelled(field) if isinstance(field, dict) else field


def _words(value: object) -> list[str]:
    if isinstance(value, dict):
        fields = (pair for pair in value.items() if pair[1] is not None)
        return [spelled(each) for pair in fields for each in pair]
    members = value if isinstance(value, list) else [value]
    return [spelled(each) for each in members if each is not None]


def _bracketed(name: str, value: object) -> Iterator[Pair]:
    """OpenAPI defines one level. Deeper ones are spelled as PHP, qs and Stripe read them."""
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, str) and ("[" in key or "]" in key):
                raise InvalidArgumentsError(f"{name:.100}: a field's name cannot have a bracket")
            yield from _bracketed(f"{name}[{key}]", each)
    elif value is not None:
        yield name, spelled(value)


def query_of(pairs: list[Pair]) -> str:
    """The values are escaped already."""
    return "&".join(f"{escaped(name)}={value}" for name, value in pairs)
