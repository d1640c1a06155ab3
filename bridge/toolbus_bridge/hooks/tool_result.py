"""A result, as a hook sees it."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from toolbus_bridge.hooks.document import Document, differ
from toolbus_bridge.hooks.redaction import Change, Redaction

_SAME: Any = msgspec.UNSET
_NO_TEXT = frozenset({"type", "data", "blob", "mimeType", "annotations", "icons", "size"})
"""The fields of a content block that no client would take with other words in them."""


class Snapshot(NamedTuple):
    """A result between two hooks, where neither can change it."""

    json: bytes
    error_kind: str | None = None
    aside: str = ""
    """Why the called tool gave way to a fallback. The caller reads it, and it can quote a tool."""

    def differs_from(self, other: "Snapshot") -> bool:
        return self.aside != other.aside or differ(self.json, other.json)


class ToolResult:
    """What the caller is about to get: the tool's answer, or the error that takes its place."""

    __slots__ = ("_aside", "_document", "_error_kind")

    def __init__(self, text: str = "", *, structured: Any = None, is_error: bool = False) -> None:
        """A hook's own answer. Without `text`, the model reads `structured` as JSON."""
        if structured is not None:
            text = text or msgspec.json.encode(structured).decode()
        self._document = _document({"isError": is_error}, _as_content(text), structured)
        self._error_kind: str | None = None
        self._aside = ""

    @property
    def content(self) -> list[dict[str, Any]]:
        """MCP's content blocks."""
        blocks = self._document.fields.get("content")
        return blocks if isinstance(blocks, list) else []

    @property
    def text(self) -> str:
        """The text blocks, joined by newlines."""
        return _text_of(self.content)

    @property
    def structured(self) -> Any:
        return self._document.fields.get("structuredContent")

    @property
    def is_error(self) -> bool:
        return bool(self._document.fields.get("isError"))

    @property
    def error_kind(self) -> str | None:
        """Set if the tool gave no answer, not even an error of its own."""
        return self._error_kind if self.is_error else None

    def replace(
        self,
        *,
        text: str | None = None,
        content: Sequence[dict[str, Any]] | None = None,
        structured: Any = _SAME,
        is_error: bool | None = None,
    ) -> "ToolResult":
        """A copy with these parts replaced. `text` takes the place of all the content.

        Without `structured`, new content leaves no data there that it has taken from the text.
        """
        content = content if text is None else _as_content(text)
        if structured is _SAME:
            structured = self.structured if content is None else self._structured_beside(content)
        document = _document(
            self._document.fields | ({} if is_error is None else {"isError": is_error}),
            self.content if content is None else content,
            structured,
        )
        # A hook that rewrites the content has not seen the aside, which may say the same.
        return _made(document, self._error_kind, self._aside if content is None else "")

    def redact(
        self, pattern: str | re.Pattern[str] | Change, replacement: str = "[redacted]"
    ) -> "ToolResult":
        """A copy without what a regular expression matches, in any of the text that it holds.

        In place of a pattern, a function may be given each text, and return what is to stand.
        """
        change = Redaction(pattern, replacement)
        fields = dict(self._document.fields)
        fields["content"] = [_changed_block(each, change) for each in self.content]
        for name in fields.keys() - {"content", "resultType"}:
            fields[name] = _changed(fields[name], change)
        aside = self._aside and change(self._aside)
        return _made(Document(msgspec.json.encode(fields)), self._error_kind, aside)

    def _structured_beside(self, content: Sequence[dict[str, Any]]) -> Any:
        structured, old, new = self.structured, self.text, _text_of(content)
        if structured is None or (self.content and all(each in content for each in self.content)):
            return structured
        if structured == old:
            return new
        if structured == {"result": old}:  # That is how MCP's SDKs wrap a string.
            return {"result": new}
        return structured if _spells_out(new, structured) else None


def result_of(snapshot: Snapshot) -> ToolResult:
    return _made(Document(snapshot.json), snapshot.error_kind, snapshot.aside)


def snapshot_of(result: ToolResult) -> Snapshot:
    return Snapshot(bytes(result._document.settled()), result._error_kind, result._aside)


def _made(document: Document, error_kind: str | None, aside: str) -> ToolResult:
    result = ToolResult.__new__(ToolResult)
    result._document, result._error_kind, result._aside = document, error_kind, aside
    return result


def _document(rest: dict[str, Any], content: Sequence[object], structured: object) -> Document:
    fields = rest | {"content": content, "structuredContent": structured}
    if structured is None:
        del fields["structuredContent"]
    return Document(msgspec.json.encode(fields))


def _as_content(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text}]


def _text_of(content: Sequence[object]) -> str:
    """Blocks that are malformed are reported when the hook has returned them."""
    blocks = (each for each in content if isinstance(each, dict) and each.get("type") == "text")
    return "\n".join(each["text"] for each in blocks)


def _spells_out(text: str, value: object) -> bool:
    """Whether the text holds the value as JSON, with or without words around it."""
    compact = msgspec.json.encode(value).decode()
    if compact in text:
        return True
    try:
        return bool(json.JSONDecoder().raw_decode(text, text.index(compact[0]))[0] == value)
    except (ValueError, RecursionError):
        return False


def _changed_block(block: dict[str, Any], change: Change) -> dict[str, Any]:
    changed = dict(block)
    for name in block.keys() - _NO_TEXT:
        changed[name] = (_changed_block if name == "resource" else _changed)(block[name], change)
    return changed


def _changed(value: Any, change: Change) -> Any:
    """Keys and numbers count too, since the text beside a structured result has them as text."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_changed(each, change) for each in value]
    if isinstance(value, dict):
        fields: dict[str, Any] = {}
        for name, each in value.items():
            key = change(name)
            fields[f"{key} {len(fields)}" if key in fields else key] = _changed(each, change)
        return fields
    if value is None or isinstance(value, bool):
        return value
    return value if (text := change(str(value))) == str(value) else text
