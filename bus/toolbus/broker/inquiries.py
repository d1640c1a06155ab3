"""How a bridge asks the other bridges, and a tool's workers, what they are doing just now.

The question is a signal. Workers answer on the subjects of notices, so it takes no further right.
"""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from msgspec.structs import replace
from nats.aio.msg import Msg

from toolbus.broker.cipher import Cipher
from toolbus.broker.connection import Connection
from toolbus.broker.signals import BRIDGES, AskBridges, AskWorkers, Signals
from toolbus.model import codec
from toolbus.model.codec import Codec, FormatError, Record
from toolbus.model.envelopes import Attempt
from toolbus.model.errors import BrokerError
from toolbus.model.subjects import Subjects, path, tool_scope
from toolbus.stores.audit import AuditRecord

log = logging.getLogger(__name__)

PATIENCE = 1.0
"""How long an inquiry goes on after the last answer, while someone's is missing."""


class Phase(StrEnum):
    RUNNING = "running"
    ASKING = "asking"
    TURN = "turn"
    SLOWED = "slowed"
    """The tool's service has asked for a pause."""
    BACKOFF = "backoff"
    AWAITING_OWNER = "awaiting-owner"
    STARTING = "starting"

    @classmethod
    def _missing_(cls, value: object) -> "Phase":
        """A later release's. Refusing it would make its worker look frozen during an upgrade."""
        return cls.STARTING


class Holding(Record, gc=False):
    """A call in a worker's hands."""

    id: str
    queue: str
    phase: Phase
    until: float = 0.0
    scope: str = ""
    """The limit whose turn it waits for."""
    attempts: tuple[Attempt, ...] = ()
    """The last one only, unless the inquiry is about this call."""
    tries: int = 0


class Slots(Record):
    queue: str
    free: int


class Live(Record, gc=False):
    """A call that has no outcome yet. From `link` on, the fields are those of its current link."""

    id: str
    tool: str
    caller: str
    link: str
    version: str
    provider: str = ""
    worker: str = ""
    sequence: int = 0
    """Where it is stored, if that is known."""
    held_at: float = 0.0
    paced_until: float | None = None
    """Set while it waits for its caller's own rate limit."""
    entry: AuditRecord | None = None
    deadline: float = 0.0
    """These two are given only if the inquiry is about this call."""


Item = Holding | Slots | Live | AuditRecord


class Statement(Record):
    """One process's answer, or a part of it."""

    inquiry: str
    sender: str
    tool: str = ""
    holdings: list[Holding] = []
    slots: list[Slots] = []
    live: list[Live] = []
    failed: list[AuditRecord] = []
    """Calls of risk 0, which the audit log does not have."""
    is_last: bool = True


@dataclass
class Heard:
    silent: set[tuple[str, str]]
    """Who has not answered, and for a worker, about which tool."""
    statements: list[Statement] = field(default_factory=list)
    news: asyncio.Event = field(default_factory=asyncio.Event)


_statements: Codec[Statement] = Codec(Statement)
_LISTS = ("holdings", "slots", "live", "failed")


class Inquiries:
    def __init__(
        self, connection: Connection, subjects: Subjects, cipher: Cipher, signals: Signals, me: str
    ) -> None:
        self._connection = connection
        self._subjects = subjects
        self._cipher = cipher
        self._signals = signals
        self._me = me
        self._open: dict[str, Heard] = {}

    async def ask_bridges(self, question: AskBridges, bridges: Collection[str]) -> Heard:
        with self._opened({(bridge, "") for bridge in bridges}) as (inquiry, heard):
            await self._listen("")
            await self._signals.send(BRIDGES, replace(question, inquiry=inquiry, asker=self._me))
            return await _awaited(heard)

    async def ask_workers(self, workers: Mapping[str, Collection[str]], call_id: str = "") -> Heard:
        """`workers` are those of each tool to ask about."""
        expected = {(worker, tool) for tool, each in workers.items() for worker in each}
        with self._opened(expected) as (inquiry, heard):
            await self._listen("*")
            for tool in workers:
                question = AskWorkers(inquiry, self._me, tool, call_id)
                await self._signals.send(tool_scope(tool), question)
            return await _awaited(heard)

    async def answer(self, asker: str, statement: Statement) -> None:
        subject = self._subject(asker, statement.tool)
        for part in self._encoded(statement):
            await self._connection.publish(subject, self._cipher.seal(part, subject))

    def _encoded(self, statement: Statement) -> Iterator[bytes]:
        data = codec.encode(statement)
        lists: dict[str, Sequence[Item]] = {name: getattr(statement, name) for name in _LISTS}
        count = sum(map(len, lists.values()))
        if len(data) <= self._connection.max_size // 2:
            yield data
        elif count > 1:
            name = max(lists, key=lambda name: len(lists[name]))
            half = (len(lists[name]) + 1) // 2
            first = Statement(statement.inquiry, statement.sender, statement.tool, is_last=False)
            yield from self._encoded(replace(first, **{name: lists[name][:half]}))
            yield from self._encoded(replace(statement, **{name: lists[name][half:]}))
        elif count:  # One item that no message can carry.
            yield from self._encoded(replace(statement, **{name: [] for name in _LISTS}))

    def _subject(self, asker: str, tool: str) -> str:
        if not tool:
            return self._subjects.signals(f"statements.{asker}")
        return self._subjects.replies(f"{asker}-asks", path(tool).replace("*", ">"))

    async def _listen(self, tool: str) -> None:
        if not self._connection.is_up:
            raise BrokerError("the broker is away")
        await self._connection.subscribe(self._subject(self._me, tool), self._on_message)

    @contextlib.contextmanager
    def _opened(self, expected: set[tuple[str, str]]) -> Iterator[tuple[str, Heard]]:
        inquiry = secrets.token_hex(8)
        self._open[inquiry] = Heard(expected)
        try:
            yield inquiry, self._open[inquiry]
        finally:
            del self._open[inquiry]

    async def _on_message(self, message: Msg) -> None:
        try:
            statement = _statements.decode(self._cipher.open(message.data, message.subject))
            if message.subject != self._subject(self._me, statement.tool):
                raise FormatError(f"it came on {message.subject}, but speaks for another tool")
        except FormatError as error:
            log.warning("Ignored an answer to an inquiry: %s.", error)
            return
        if heard := self._open.get(statement.inquiry):
            heard.statements.append(statement)
            heard.news.set()
            if statement.is_last:
                heard.silent.discard((statement.sender, statement.tool))


async def _awaited(heard: Heard) -> Heard:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(5 * PATIENCE):
            while heard.silent:
                await asyncio.wait_for(heard.news.wait(), PATIENCE)
                heard.news.clear()
    return heard
