"""What a worker says to a bridge about an inner call. The bridge replies with `StepNews`.

The worker seeks a bridge, and then asks it every second until the call has ended. Any message may
be lost. They go to the subjects of notices, where the broker's permissions vouch for the tool.
"""

from collections.abc import Callable
from typing import Annotated

import msgspec

from toolbus.broker.connection import Message
from toolbus.broker.messenger import Messenger
from toolbus.broker.signals import StepEnding
from toolbus.broker.subjects import Subjects
from toolbus.model.codec import Codec, FormatError, Record
from toolbus.model.names import GROUP_NAME, TOOL_NAME, tool_path
from toolbus.model.payload import Payload

EVERY_BRIDGE = "all"
ASK_EVERY = 1.0
SILENT_AFTER = 3.0
INLINE = 16 * 1024
"""Larger arguments and results are stored, since asks are repeated and news is broadcast."""
_Tool = Annotated[str, msgspec.Meta(pattern=rf"\A{TOOL_NAME.pattern}\Z")]


class Outer(Record):
    """Where a bridge can find the outer call. It says nothing of who the caller is."""

    id: str
    tool: _Tool
    group: Annotated[str, msgspec.Meta(pattern=rf"\A({GROUP_NAME.pattern})?\Z")]
    sequence: Annotated[int, msgspec.Meta(gt=0)]


class _Word(Record):
    outer: Outer
    ask: Annotated[str, msgspec.Meta(max_length=64)]


class Seek(_Word, tag="seek"):
    """Reply if you would make this call's inner calls."""


class Passed(msgspec.Struct):
    """An open ending that a tool had heard when it made a further call."""

    tool: _Tool
    step: str | int
    ending: StepEnding


class Ask(_Word, tag="ask"):
    """Make this inner call, unless you are at it or have made it."""

    tool: _Tool
    step: str | int
    arguments: Payload
    claim: str
    """The token with which the worker holds the outer call in the ledger."""
    only_reads: bool
    """The outer tool says that it is read-only."""
    trace: dict[str, str]
    passed: Payload | None = None
    """A JSON list of `Passed`, which must be pinned before this call is sent."""
    holds: int = 0
    """The last `StepNews.holds` that the worker has heard."""


class Stop(_Word, tag="stop"):
    """Nobody waits for it any more."""


Word = Seek | Ask | Stop
_words: Codec[Word] = Codec(Word)


class StepLine:
    def __init__(self, messenger: Messenger, subjects: Subjects) -> None:
        self._messenger = messenger
        self._subjects = subjects

    async def send(self, bridge: str, word: Word) -> None:
        self._messenger.send(self._subject(bridge, tool_path(word.outer.tool)), word)

    async def listen(self, bridge: str, on_word: Callable[[Word], None]) -> None:
        def hear(word: Word, message: Message) -> None:
            path = tool_path(word.outer.tool)
            if message.subject not in (self._subject(to, path) for to in (bridge, EVERY_BRIDGE)):
                raise FormatError(f"it came on {message.subject}, but speaks for another tool")
            on_word(word)

        for to in (bridge, EVERY_BRIDGE):
            await self._messenger.listen(self._subject(to, ">"), _words, hear, "an inner call")

    def _subject(self, bridge: str, path: str) -> str:
        return self._subjects.replies(f"steps-{bridge}", path)
