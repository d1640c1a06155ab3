"""Shortens structured content: lists lose their last items, and long strings their ends."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from toolbus.model.tools.schemas import Schema
from toolbus_bridge.calls.fitting import raw_json, text
from toolbus_bridge.calls.fitting.raw_json import Json
from toolbus_bridge.model.results import starts_with

NOTICE_KEY = "toolbus_notice"
ELLIPSIS = "\u2026"
_SHORTEST_STRING = 200
"""No string is cut below this many bytes, since it may be an id or an address."""
_MOST_FIELDS = 200
"""An object with more is a table, and loses its last entries as a list does."""
_DEEPEST = 8
"""Each level reads all that is below it, so this bounds the time."""
_decode_exactly = msgspec.json.Decoder(float_hook=msgspec.Raw).decode

Path = tuple[str | int, ...]


class Trim(NamedTuple):
    path: Path
    left: int
    total: int
    unit: str

    def __str__(self) -> str:
        steps = (str(step).replace("~", "~0").replace("/", "~1") for step in self.path)
        pointer = "".join(f"/{step}" for step in steps)
        short = pointer if len(pointer) <= 40 else f"{ELLIPSIS}{pointer[-40:]}"
        where = f" of {short}" if short else ""
        return f"the first {self.left:,} of {self.total:,} {self.unit}{where}"


class Shortened(NamedTuple):
    json: Json
    trims: tuple[Trim, ...] = ()


def shortened(json: Json, room: int, schema: Schema | None) -> Shortened | None:
    """None if nothing fits both the room and the schema. `json` must have no white space."""
    if len(json) <= room:
        return Shortened(json)
    for shortener in (_Shortener(), _Shortener(keeps_tuples=True), _Shortener(drops_fields=True)):
        short = shortener.value(json, room, ())
        if len(short.json) <= room and _fits(short.json, schema):
            return short
    return None


def with_notice(short: Shortened, notice: str, schema: Schema | None) -> Json:
    """Some hosts show their model only structured content, so it says itself that it was cut."""
    top: list[Path] = [()] if starts_with(short.json, b"{") else []
    for path in dict.fromkeys([*top, *(trim.path for trim in short.trims[:3])]):
        json = msgspec.json.encode(_noted(_decode_exactly(short.json), path, notice))
        if _fits(json, schema):
            return json
    return short.json


def _noted(value: Any, path: Path, notice: str) -> object:
    if path:
        value[path[0]] = _noted(value[path[0]], path[1:], notice)
        return value
    match value:
        case dict():
            return value | {NOTICE_KEY: notice}
        case [*before, dict(last)]:
            return [*before, last | {NOTICE_KEY: notice}]
        case list():
            return [*value, notice]
    return f"{value}\n\n{notice}"


def _fits(json: Json, schema: Schema | None) -> bool:
    try:
        return schema is None or schema.fits(msgspec.json.decode(json))
    except ValueError:  # Such as a number that no float can hold.
        return False


@dataclass
class _Shortener:
    """Its methods get as near to the room as they can, so what they give may still be too long."""

    keeps_tuples: bool = False
    """A short array keeps all its items, since its schema may demand each of them."""
    drops_fields: bool = False
    """Any object may lose its last fields, unless it is in a list, which can drop it whole."""

    def value(self, json: Json, room: int, path: Path) -> Shortened:
        if len(json) <= room or len(path) > _DEEPEST or not starts_with(json, b'"[{'):
            return Shortened(json)
        if starts_with(json, b'"'):
            return _string(json, max(room, _SHORTEST_STRING), path)
        total, is_array = raw_json.count_items(json), starts_with(json, b"[")
        if total > _MOST_FIELDS or (is_array and not self.keeps_tuples):
            return self._first_items(json, total, room, path) if total else Shortened(json)
        short = self._every_item(json, room, path)
        may_drop = self.drops_fields and all(isinstance(step, str) for step in path)
        if len(short.json) <= room or not may_drop:
            return short
        return self._first_items(json, total, room, path)

    def _every_item(self, json: Json, room: int, path: Path) -> Shortened:
        """Small items stay whole, and the large ones share what room is left."""
        is_array = starts_with(json, b"[")
        members: dict[Any, msgspec.Raw] = (
            dict(enumerate(raw_json.items(json))) if is_array else raw_json.fields(json)
        )
        room -= len(json) - sum(map(len, members.values()))
        trims: list[Trim] = []
        for done, name in enumerate(sorted(members, key=lambda name: len(members[name]))):
            short = self.value(members[name], room // (len(members) - done), (*path, name))
            members[name], trims = msgspec.Raw(short.json), [*short.trims, *trims]
            room -= len(short.json)
        json = msgspec.json.encode([*members.values()] if is_array else members)
        return Shortened(json, tuple(trims))

    def _first_items(self, json: Json, total: int, room: int, path: Path) -> Shortened:
        view, is_array = memoryview(json), starts_with(json, b"[")
        start = str(view[: max(0, room)], "latin-1")  # So each byte is one character.
        count, end = 0, 1
        for place, depth in raw_json.item_ends(start):
            if depth == 1:
                count, end = count + 1, place
        short = Shortened(b"".join([view[:end], view[-1:]]))
        if not (count or is_array):
            return Shortened(json)
        if not count:
            first = self.value(raw_json.first_item(json), room - 2, (*path, 0))
            if len(first.json) <= room - 2:
                count, short = 1, Shortened(b"".join([b"[", first.json, b"]"]), first.trims)
        own = [Trim(path, count, total, "items" if is_array else "fields")] if count < total else []
        return Shortened(short.json, (*own, *short.trims))


def _string(json: Json, room: int, path: Path) -> Shortened:
    start, is_all = text.start_of(raw_json.text_in(json), room - raw_json.size_of(ELLIPSIS))
    if is_all:  # Only its escapes, if anything, made it too long.
        return Shortened(msgspec.json.encode(start))
    trim = Trim(path, len(start), sum(map(len, raw_json.text_in(json))), "characters")
    return Shortened(msgspec.json.encode(start + ELLIPSIS), (trim,))
