"""A host's file as data, whether it is JSON or TOML."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from toolbus.config import values
from toolbus.model.errors import SetupError
from toolbus_workers.config import jsonc

T = TypeVar("T")


@dataclass(frozen=True)
class Document:
    path: Path
    content: object

    def find(self, key: str) -> object:
        """The value at a key with dots, or None. VS Code and Amp write the dots in one name."""
        found = self.content
        if isinstance(found, dict) and key in found:
            return found[key]
        for part in key.split(".") if key else ():
            found = found.get(part) if isinstance(found, dict) else None
        return found

    def restriction(self, key: str, reader: Callable[[object], T]) -> T | None:
        """Passing over one that cannot be read could serve too much, so that is an error."""
        try:
            return None if (found := self.find(key)) is None else reader(found)
        except ValueError as error:
            raise SetupError(f"{self.path}: cannot read the restriction {key} ({error}).") from None


def typed(kind: Any) -> Callable[[object], Any]:
    return lambda value: msgspec.convert(value, kind)


def is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def load(path: Path, may_be_blank: bool = False) -> Document:
    text = values.read_file(path)
    if may_be_blank and not text.strip():
        return Document(path, {})
    if not is_toml(path):
        return Document(path, jsonc.parse(text, path))
    try:
        return Document(path, tomllib.loads(text, parse_float=jsonc.Float))
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path}: not valid TOML. {error}.") from None
