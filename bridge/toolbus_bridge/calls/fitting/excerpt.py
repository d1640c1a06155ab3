"""Chooses what of a result to show in some number of bytes, and notes what that leaves out."""

import bisect
from collections.abc import Mapping

from toolbus.model.tools.schemas import Schema
from toolbus.text.sizes import size_text
from toolbus_bridge.calls.fitting import raw_json, structured, text
from toolbus_bridge.calls.fitting.raw_json import Json, size_of
from toolbus_bridge.calls.fitting.structured import Shortened
from toolbus_bridge.calls.fitting.whole import Mirror, Text, Whole
from toolbus_bridge.model.results import starts_with

_SMALL_FIELD = 24
"""`isError` and an error's `code` stay whatever the room, if they have at most this many bytes."""
_MOST_NAMED = 3


class Excerpt:
    """It comes near to the room, and its maker checks that. A notice is not counted."""

    def __init__(self, whole: Whole, room: int, schema: Schema | None) -> None:
        self._whole = whole
        self._has: list[object] = []
        self._lacks: list[object] = []
        self._blocks: dict[int, object] = {}
        self._offsets: list[int] = []
        """Where each part that is not all shown goes on, in the whole text."""
        self.fields = self._small_fields(room // 4)
        room -= size_of(self.fields)
        self.data = self._shorten_data(room, schema) if whole.data else None
        self.is_unfit = bool(whole.data and schema and not self.data)
        """Its structured content is demanded by a schema, and had to be left out."""
        self.data_offset: int | None = None
        """Where structured content that no text repeats goes on."""
        room -= len(self.data.json) if self.data else 0
        mirrored = self._note_data()
        room -= size_of(mirrored)
        text_size = sum(map(len, whole.blocks)) - sum(len(whole.blocks[n]) for n in whole.others)
        room -= self._add_others(room - min(text_size, room // 2))
        self._add_texts(room, mirrored)

    @property
    def blocks(self) -> list[object]:
        return [self._blocks[place] for place in sorted(self._blocks)]

    @property
    def offset(self) -> int | None:
        """From where to read on, so as to miss nothing. None if all that can be read is here."""
        return min(self._offsets, default=None)

    @property
    def summary(self) -> str:
        """Such as "it has the first 120 of 50,000 items of /rows". Empty if it lacks nothing."""
        parts = (("has", self._has), ("lacks", self._lacks))
        return ", and ".join(f"it {verb} {_listed(named)}" for verb, named in parts if named)

    def _small_fields(self, room: int) -> dict[str, object]:
        """`_meta` is not for a model, so what it loses is not among the text that can be read."""
        fields = dict(self._whole.fields)
        has_meta = starts_with(fields.get("_meta"), b"{")
        meta = raw_json.fields(fields.pop("_meta")) if has_meta else {}
        kept, kept_meta = _within(fields, room), _within(meta, room)
        if len(kept) < len(fields) or len(kept_meta) < len(meta):
            self._lacks.append("some metadata")
        return kept | ({"_meta": kept_meta} if kept_meta else {})

    def _shorten_data(self, room: int, schema: Schema | None) -> Shortened | None:
        whole = self._whole
        assert whole.data
        first = None if whole.mirror is Mirror.NONE else next(whole.texts())
        content = sum(len(block) + 1 for block in whole.blocks) - len(first.block if first else b"")
        share = max(room - content, room // 2)
        if whole.mirror is Mirror.JSON:
            start = whole.data[: max(1, share)]  # As text it is longer, by its escapes.
            share = share * len(start) // (2 * len(start) + start.count(b'"') + start.count(b"\\"))
        elif whole.mirror is Mirror.STRING:
            share //= 2
        return structured.shortened(whole.data, share, schema) or structured.shortened(
            whole.data, room, schema
        )

    def _note_data(self) -> str | None:
        """Gives what the first text block is to say, if it repeats data that was shortened."""
        whole, data = self._whole, self.data
        if not whole.data or (data and not data.trims):
            return None
        if not data:
            if whole.mirror is Mirror.NONE:
                self._lacks.append("the structured content")
                self._offsets.append(whole.data_start)
            return None
        self._has += data.trims
        if whole.mirror is Mirror.STRING:
            self._offsets.append(length := data.trims[0].left)
            return "".join(raw_json.text_in(*raw_json.fields(data.json).values()))[:length]
        json = bytes(data.json)
        same = _common_start(json, whole.data)
        self._offsets.append(offset := whole.data_start + len(same.decode(errors="ignore")))
        if whole.mirror is Mirror.JSON:
            return json.decode(errors="replace")
        self.data_offset = offset
        return None

    def _add_others(self, room: int) -> int:
        """Gives the bytes that they take."""
        whole, taken = self._whole, 0
        for place, start in zip(whole.others, whole.other_starts, strict=True):
            if taken + len(block := whole.blocks[place]) < room:
                self._blocks[place], taken = block, taken + len(block) + 1
            else:
                self._lacks.append(len(self._lacks) < _MOST_NAMED and _name_of(block))
                self._offsets.append(start)
        return taken

    def _add_texts(self, room: int, mirrored: str | None) -> None:
        whole, offset = self._whole, 0
        texts, total = whole.texts(), len(whole.blocks) - len(whole.others)
        for number, each in enumerate(texts):
            if not number and mirrored is not None:
                self._blocks[each.place] = each.saying(mirrored)
                room -= size_of(each.saying(""))
            elif len(each.block) < room:
                self._blocks[each.place] = each.block
                room -= len(each.block) + 1
            elif (taken := self._add_start(each, room, offset, number, total)) is None:
                return
            else:
                room -= taken
            offset += sum(map(len, each.pieces())) + 1 if number + 1 < total else 0

    def _add_start(self, each: Text, room: int, offset: int, number: int, total: int) -> int | None:
        """Gives the bytes that it takes if it fits after all, without its escapes or indents."""
        room -= size_of(each.saying("")) + 1
        start, is_all = text.start_of(each.pieces(), room)
        if is_all and room >= 0:
            self._blocks[each.place] = each.saying(start)
            return size_of(self._blocks[each.place]) + 1
        # Of many small blocks, such as the items of a list, none is cut in two.
        if number and len(each.block) < offset // 4:
            start = ""
        if start:
            self._blocks[each.place] = each.saying(start)
        if start or not number:
            length = sum(map(len, each.pieces()))
            which = f" block {number + 1:,} of {total:,}" if total > 1 else ""
            self._has.append(f"the first {len(start):,} of {length:,} characters of text{which}")
        else:
            self._has.append(f"the first {number:,} of {total:,} text blocks")
        self._offsets.append(offset + len(start))
        return None


def _common_start(one: bytes, other: bytes) -> bytes:
    return one[: bisect.bisect(range(1, len(one)), False, key=lambda n: one[:n] != other[:n])]


def _within(fields: Mapping[str, Json], room: int) -> dict[str, object]:
    kept: dict[str, object] = {}
    for name, value in sorted(fields.items(), key=lambda field: len(field[1])):
        is_needed = name in ("isError", "code") and len(value) <= _SMALL_FIELD
        if is_needed or (room := room - size_of(name) - len(value) - 2) >= 0:
            kept[name] = value
    return kept


def _name_of(block: Json) -> str:
    fields = raw_json.fields(block) if starts_with(block, b"{") else {}
    if starts_with(fields.get("resource"), b"{"):
        fields = fields | raw_json.fields(fields["resource"])
    strings = (fields.get(key) for key in ("mimeType", "type"))
    kind = next((each for each in strings if each and starts_with(each, b'"')), b'""')
    return f"a block of {size_text(len(block))} ({next(raw_json.text_in(kind), 'unknown')[:40]})"


def _listed(named: list[object]) -> str:
    more = f" and {len(named) - _MOST_NAMED:,} more" if len(named) > _MOST_NAMED else ""
    return ", ".join(map(str, named[:_MOST_NAMED])) + more
