"""How a bridge asks the other bridges, and a tool's workers, what they are doing just now.

The question is a signal. Workers answer on the subjects of notices, so it takes no further right.
"""

import asyncio
import contextlib
import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from toolbus.broker.connection import Message
from toolbus.broker.messenger import Messenger
from toolbus.broker.signals import BRIDGES, AskBridges, AskWorkers, Inquiry, Signals
from toolbus.broker.subjects import Subjects
from toolbus.model.audit import AuditRecord
from toolbus.model.codec import Codec, FormatError, Record
from toolbus.model.errors import BrokerError
from toolbus.model.names import tool_path, tool_scope
from toolbus.model.outcomes import Attempt
from toolbus.model.policy import Rate
from toolbus.model.troubles import Troubles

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
    is_booked: bool = False
    """Its turn is at `until`. Before that, `until` leaves out the calls of other workers."""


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
    weight: float = 1.0
    entered: float = 0.0
    start_by: float = 0.0
    caller_rates: tuple[Rate, ...] = ()
    """Those under which it has yet to book its caller's own turn."""
    parent: str = ""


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
    troubles: Troubles | None = None


@dataclass
class Answers:
    silent: set[tuple[str, str]]
    """Who has not answered, and for a worker, about which tool."""
    statements: list[Statement] = field(default_factory=list)
    news: asyncio.Event = field(default_factory=asyncio.Event)


_statements: Codec[Statement] = Codec(Statement)
_LISTS = ("holdings", "slots", "live", "failed")


class Inquiries:
    def __init__(self, messenger: Messenger, subjects: Subjects, signals: Signals, me: str) -> None:
        self._messenger = messenger
        self._subjects = subjects
        self._signals = signals
        self._me = me
        self._open: dict[str, Answers] = {}

    async def ask_bridges(self, question: AskBridges, bridges: Collection[str]) -> Answers:
        return await self._ask({BRIDGES: question}, {(bridge, "") for bridge in bridges}, "")

    async def ask_workers(
        self, workers: Mapping[str, Collection[str]], call_id: str = ""
    ) -> Answers:
        """`workers` are those of each tool to ask about."""
        questions = {tool_scope(tool): AskWorkers("", "", tool, call_id) for tool in workers}
        expected = {(worker, tool) for tool, each in workers.items() for worker in each}
        return await self._ask(questions, expected, "*")

    async def answer(self, asker: str, statement: Statement) -> None:
        for part in self._parts(statement):
            self._messenger.send(self._subject(asker, statement.tool), part)

    def _parts(self, statement: Statement) -> Iterator[msgspec.Raw]:
        json = msgspec.json.encode(statement)
        lists: dict[str, Sequence[Item]] = {name: getattr(statement, name) for name in _LISTS}
        count = sum(map(len, lists.values()))
        if len(json) <= self._messenger.connection.max_size // 2:
            yield msgspec.Raw(json)
        elif count > 1:
            name = max(lists, key=lambda name: len(lists[name]))
            half = (len(lists[name]) + 1) // 2
            first = Statement(statement.inquiry, statement.sender, statement.tool, is_last=False)
            yield from self._parts(replace(first, **{name: lists[name][:half]}))
            yield from self._parts(replace(statement, **{name: lists[name][half:]}))
        elif count:  # One item that no message can carry.
            yield from self._parts(replace(statement, **{name: [] for name in _LISTS}))

    def _subject(self, asker: str, tool: str) -> str:
        if not tool:
            return self._subjects.signals(f"statements.{asker}")
        return self._subjects.replies(f"{asker}-asks", tool_path(tool).replace("*", ">"))

    async def _ask(
        self, questions: Mapping[str, Inquiry], expected: set[tuple[str, str]], tool: str
    ) -> Answers:
        """Send each question to its scope, and collect the answers about `tool`."""
        if not self._messenger.connection.is_up:
            raise BrokerError("the broker is away")
        subject, inquiry = self._subject(self._me, tool), secrets.token_hex(8)
        await self._messenger.listen(subject, _statements, self._hear, "an answer to an inquiry")
        answers = self._open[inquiry] = Answers(expected)
        try:
            for scope, question in questions.items():
                await self._signals.send(scope, replace(question, inquiry=inquiry, asker=self._me))
            await _await_answers(answers)
        finally:
            del self._open[inquiry]
        return answers

    def _hear(self, statement: Statement, message: Message) -> None:
        if message.subject != self._subject(self._me, statement.tool):
            raise FormatError(f"it came on {message.subject}, but speaks for another tool")
        if answers := self._open.get(statement.inquiry):
            answers.statements.append(statement)
            answers.news.set()
            if statement.is_last:
                answers.silent.discard((statement.sender, statement.tool))


async def _await_answers(answers: Answers) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(5 * PATIENCE):
            while answers.silent:
                await asyncio.wait_for(answers.news.wait(), PATIENCE)
                answers.news.clear()
