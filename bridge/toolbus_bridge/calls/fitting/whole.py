"""A result taken apart, and written out as the one text that its caller can read in pages.

That text has the text blocks, then the structured content as JSON, then any other blocks as JSON,
with a line break between each two. What the first text block only repeats is there once.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import partial
from typing import NamedTuple

import msgspec

from toolbus.stores.kept_results import Chunks
from toolbus_bridge.calls.fitting import raw_json
from toolbus_bridge.calls.fitting.raw_json import Json
from toolbus_bridge.model.results import starts_with

_LONGEST_WRAPPER = 100


class Mirror(Enum):
    """How the first text block repeats the structured content."""

    NONE = "none"
    JSON = "json"
    STRING = "string"
    """That is an object whose only field holds the text, as the SDKs make of a string."""


class Text(NamedTuple):
    """A text block, or an embedded resource with text."""

    place: int
    """Among all the blocks."""
    block: Json
    pieces: Callable[[], Iterable[str]]

    def saying(self, text: str) -> dict[str, object]:
        """The same block with another text."""
        block: dict[str, object] = {**raw_json.fields(self.block)}
        if starts_with(block.get("text"), b'"'):
            return block | {"text": text}
        resource = raw_json.fields(raw_json.fields(self.block)["resource"])
        return block | {"resource": {**resource, "text": text}}


class Whole:
    def __init__(self, json: bytes, is_rpc_error: bool, chunks: Chunks) -> None:
        """Writes the text to `chunks`. An error's message and data count as content."""
        self.is_rpc_error = is_rpc_error
        self.fields = fields = raw_json.fields(json)
        """All but the content and the structured content."""
        self.is_error = is_rpc_error or starts_with(fields.get("isError"), b"t")
        if is_rpc_error:
            block = {"type": "text", "text": fields.pop("message")}
            self.blocks = [msgspec.Raw(msgspec.json.encode(block))]
        else:
            content = fields.pop("content", b"null")
            self.blocks = raw_json.items(content) if starts_with(content, b"[") else []
        data = fields.pop("data" if is_rpc_error else "structuredContent", b"null")
        self.data = None if starts_with(data, b"n") else msgspec.json.format(data, indent=-1)
        """The structured content, without white space."""
        self.others = [place for place, block in enumerate(self.blocks) if not _text_of(block)]
        """The places of the blocks that cannot be cut."""
        self.mirror = self._find_mirror()
        self._chunks, self._separator = chunks, ""
        for text in self.texts():
            self._write(text.pieces())
        self.data_start = 0
        if self.data and self.mirror is Mirror.NONE:
            self.data_start = self._write(raw_json.source(self.data))
        self.other_starts = [self._write(raw_json.source(self.blocks[n])) for n in self.others]
        chunks.finish()
        self.length = chunks.length

    def texts(self) -> Iterator[Text]:
        for number, (place, string) in enumerate(self._strings()):
            # Structured content is cut at places in its own JSON, which a block may have indented.
            if not number and self.data and self.mirror is Mirror.JSON:
                yield Text(place, self.blocks[place], partial(raw_json.source, self.data))
            else:
                yield Text(place, self.blocks[place], partial(raw_json.text_in, string))

    def _strings(self) -> Iterator[tuple[int, Json]]:
        return ((n, string) for n, block in enumerate(self.blocks) if (string := _text_of(block)))

    def _find_mirror(self) -> Mirror:
        data, (_, string) = self.data, next(self._strings(), (0, b""))
        if not (data and string):
            return Mirror.NONE
        if data.startswith(b"{") and 0 < len(data) - len(string) < _LONGEST_WRAPPER:
            is_single = raw_json.count_items(data) == 1
            if is_single and string in raw_json.fields(data).values():
                return Mirror.STRING
        if len(string) > len(data):
            is_same = _gist(raw_json.text_in(string)) == _gist(raw_json.source(data))
            return Mirror.JSON if is_same else Mirror.NONE
        return Mirror.NONE

    def _write(self, pieces: Iterable[str]) -> int:
        """Gives the offset at which they start."""
        self._chunks.write(self._separator)
        start, self._separator = self._chunks.length, "\n"
        for piece in pieces:
            self._chunks.write(piece)
        return start


def _text_of(block: Json) -> Json | None:
    match raw_json.fields(block) if starts_with(block, b"{") else None:
        case {"text": string} if starts_with(string, b'"'):
            return string
        case {"resource": resource} if starts_with(resource, b"{"):
            inner = raw_json.fields(resource).get("text")
            return inner if starts_with(inner, b'"') else None
    return None


def _gist(pieces: Iterable[str]) -> bytes:
    """The same for JSON however it is indented."""
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece.encode().translate(None, b" \t\r\n"))
    return digest.digest()
