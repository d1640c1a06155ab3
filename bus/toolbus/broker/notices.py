"""What workers tell the bridge that waits for a call. Any notice may be lost."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator

import msgspec

from toolbus.broker.connection import Message
from toolbus.broker.messenger import Messenger
from toolbus.broker.signals import Received, Signals
from toolbus.broker.subjects import Subjects
from toolbus.broker.transport.pacing import BULK
from toolbus.model.codec import Codec, Record
from toolbus.model.envelopes import Call
from toolbus.model.names import tool_path, tool_scope
from toolbus.model.outcomes import Hop, Outcome
from toolbus.model.payload import Payload

log = logging.getLogger(__name__)

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")


class _FromTool(Record, kw_only=True):
    tool: str = ""
    """Who says it. It is also in the subject, so the broker's permissions vouch for it."""


class Held(_FromTool, tag="held"):
    """A worker has the call. It says so every second, so quick calls never do."""

    link: int


class Progress(_FromTool, tag="progress"):
    progress: float
    total: float | None = None
    message: str | None = None
    is_of_wait: bool = False
    """It only says what an inner call waits for, or without a message, that the wait is over."""


class Log(_FromTool, tag="log"):
    level: str
    data: msgspec.Raw
    logger: str | None = None


def is_wanted(level: str, least: str | None) -> bool:
    return least in LOG_LEVELS and LOG_LEVELS.index(level) >= LOG_LEVELS.index(least)


class Question(_FromTool, tag="question"):
    """A tool waits for its caller's input. It asks again every second, until it has a reply."""

    id: str
    key: str
    """The link of the call that asks."""
    requests: Payload
    answered: tuple[str, ...] = ()


class HandedOver(_FromTool, tag="handed-over"):
    hop: Hop
    sequence: int | None = None
    """Where the next link was stored, if it was."""


Notice = Held | Progress | Log | Question | HandedOver | Outcome
_batches: Codec[list[msgspec.Raw]] = Codec(list[msgspec.Raw])
_decode = msgspec.json.Decoder(tuple[str, Notice]).decode
_BATCH_BYTES = 32 * 1024
_MAX_UNSENT = 10_000


class Notices:
    """Those that one turn of the event loop has for a bridge, from one tool, share a message."""

    def __init__(self, messenger: Messenger, subjects: Subjects, signals: Signals) -> None:
        self._messenger = messenger
        self._signals = signals
        signals.on(Received, lambda signal: messenger.connection.pacing.confirm(signal.call_id))
        self._subjects = subjects
        self._unsent: dict[tuple[str, str], list[msgspec.Raw]] = {}

    def send(self, call: Call, notice: Notice, bridges: Iterable[str]) -> None:
        notice.tool = tool = call.link.tool
        encoded = msgspec.Raw(msgspec.json.encode((call.id, notice)))
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._send_all)
        for bridge in bridges:
            unsent = self._unsent.setdefault((bridge, tool), [])
            if len(unsent) < _MAX_UNSENT or not isinstance(notice, Progress | Log):
                unsent.append(encoded)

    def _send_all(self) -> None:
        most = min(_BATCH_BYTES, self._messenger.connection.max_size // 2)
        unsent, self._unsent = self._unsent, {}
        for (bridge, tool), notices in unsent.items():
            subject = self._subjects.replies(bridge, tool_path(tool))
            for batch in _in_batches(notices, most):
                self._messenger.send(subject, batch)

    async def listen(self, bridge: str, on_notice: Callable[[str, Notice], None]) -> None:
        def hear(batch: list[msgspec.Raw], message: Message) -> None:
            subject, connection = message.subject, self._messenger.connection
            speaker = subject.removeprefix(self._subjects.replies(bridge, ""))
            for encoded in batch:
                try:
                    call_id, notice = _decode(encoded)
                    if tool_path(notice.tool) != speaker:
                        raise ValueError(f"it came on {subject}, but speaks for another tool")
                except (ValueError, RecursionError) as error:
                    log.warning("Ignored a notice: %s.", error)
                else:
                    # Each side learns how fast its large payloads get through.
                    connection.pacing.confirm(call_id)
                    if len(encoded) > BULK and isinstance(notice, Outcome):
                        receipt = self._signals.send(tool_scope(notice.tool), Received(call_id))
                        connection.background.spawn(receipt)
                    on_notice(call_id, notice)

        await self._messenger.listen(
            self._subjects.replies(bridge, ">"), _batches, hear, "a notice"
        )


def _in_batches(notices: list[msgspec.Raw], most: int) -> Iterator[list[msgspec.Raw]]:
    """Each has at most `most` bytes, or else a single notice."""
    start = size = 0
    for number, notice in enumerate(notices):
        if (size := size + len(notice) + 1) > most and number > start:
            yield notices[start:number]
            start, size = number, len(notice) + 1
    yield notices[start:]
