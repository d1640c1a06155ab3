"""Makes a result that fits its limit, of an excerpt and a notice for the model. No I/O."""

from dataclasses import dataclass

import msgspec

from toolbus.model.names import RESULT_READER
from toolbus.model.tools.schemas import Schema
from toolbus.text.sizes import size_text
from toolbus_bridge.calls.fitting import structured
from toolbus_bridge.calls.fitting.excerpt import Excerpt
from toolbus_bridge.calls.fitting.raw_json import size_of
from toolbus_bridge.calls.fitting.whole import Whole
from toolbus_bridge.model.replies import Cut

_USUAL_NOTICE = 450
_USUAL_FACTS = 100


@dataclass(frozen=True)
class Cutting:
    tool: str
    limit: int
    room: int
    """What the limit leaves, after all else that the bus adds to a result."""
    schema: Schema | None
    is_write: bool
    handle: str = ""
    """Empty if the whole could not be kept."""
    repeat_within: int = 0
    """If so, for how many seconds the same call would get this outcome and not run."""

    def cut(self, whole: Whole) -> Cut:
        room = self.room - _USUAL_FACTS - _USUAL_NOTICE * (2 if whole.data else 1)
        # A notice tells of its excerpt, so its size is known only afterwards.
        while True:
            cut = self._around(whole, Excerpt(whole, max(0, room), self.schema))
            excess = len(cut.json) + size_of(cut.facts) - self.room
            if excess <= 0 or room <= 0:
                return cut
            room -= max(min(excess, room // 2), room // 20, 32)

    def _around(self, whole: Whole, excerpt: Excerpt) -> Cut:
        notice, facts = self._notice(whole, excerpt), self._facts(whole, excerpt)
        result, blocks, data = dict(excerpt.fields), excerpt.blocks, excerpt.data
        if data:
            json = structured.with_notice(data, notice, self.schema) if data.trims else data.json
            result["data" if whole.is_rpc_error else "structuredContent"] = msgspec.Raw(json)
        if whole.is_rpc_error:
            said = [block["text"] for block in msgspec.json.decode(msgspec.json.encode(blocks))]
            result["message"] = "\n\n".join([*said, notice]).strip()
        else:
            result["content"] = [*blocks, *([{"type": "text", "text": notice}] if notice else [])]
            result |= {"isError": True} if excerpt.is_unfit else {}
        return Cut(msgspec.json.encode(result), facts)

    def _facts(self, whole: Whole, excerpt: Excerpt) -> dict[str, object]:
        if not (excerpt.summary or excerpt.is_unfit):
            return {}  # Its escapes or its white space had made it too long.
        facts: dict[str, object] = {"limit": self.limit, "length": whole.length}
        if self.handle and excerpt.offset is not None:
            facts |= {"handle": self.handle, "offset": excerpt.offset}
        return facts | ({"breaks_schema": True} if excerpt.is_unfit else {})

    def _notice(self, whole: Whole, excerpt: Excerpt) -> str:
        limit, summary = size_text(self.limit), excerpt.summary
        if excerpt.is_unfit:
            said = (
                f"{self.tool} ran and succeeded, so do not call it again. Its result is over "
                f"{limit}, and cannot be cut to fit its output schema, so this is only text"
            )
        elif summary:
            said = f"This result was cut to {limit}"
        else:
            return ""
        return f"[toolbus] {said}{summary and ': '}{summary}.{self._advice(whole, excerpt)}"

    def _advice(self, whole: Whole, excerpt: Excerpt) -> str:
        if excerpt.offset is None:
            return ""
        if self.repeat_within:
            return (
                " The rest could not be kept yet. The tool has run. Within "
                f"{self.repeat_within} s, the same call with the same arguments does not run it "
                "again, and may get a way to read on."
            )
        ran = " The tool has run, so do not repeat the call." if self.is_write else ""
        ran = "" if excerpt.is_unfit else ran
        if not self.handle:
            less = "" if self.is_write or excerpt.is_unfit else " Ask the tool for less at a time."
            return f" The rest could not be kept, so it cannot be read.{ran}{less}"
        data = excerpt.data_offset
        also = "" if data in (None, excerpt.offset) else f" (offset {data} for the structured part)"
        return (
            f" To read on, call {RESULT_READER} with {read_from(self.handle, excerpt.offset)}"
            f'{also}. To search all {whole.length:,} characters, give it "find":"some text" in '
            f"place of the offset. They are kept for up to an hour.{ran}"
        )


def read_from(handle: str, offset: int, **more: str) -> str:
    """The reader's arguments, as a model is to send them."""
    return msgspec.json.encode({"handle": handle, **more, "offset": offset}).decode()
