"""Broadcasts to all who serve a tool, share a limit, or are a bridge. Any signal may be lost."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import msgspec

from toolbus.broker.connection import Message
from toolbus.broker.messenger import Messenger
from toolbus.broker.subjects import Subjects
from toolbus.model.codec import Codec, FormatError, Record
from toolbus.model.envelopes import Call
from toolbus.model.names import tool_scope, worker_scope
from toolbus.model.outcomes import Failure
from toolbus.model.payload import Payload

BRIDGES = "bridges"
UPDATES = "bridges.updates"
"""The part of BRIDGES on which workers may speak."""
SEQUENCES = "bridges.sequences"
"""Joined only by bridges that preload."""
TURNS = "bridges.turns"
_PROCESS = re.compile(r"[A-Za-z0-9-]{1,100}")


class Cancel(Record, tag="cancel"):
    """Stop this link of a call."""

    key: str


class CallerLeft(Record, tag="caller-left"):
    """Nobody waits for this link any more, though a repeat may come until the time `until`."""

    key: str
    until: float


class CallerBack(Record, tag="caller-back"):
    """A repeat has joined the call."""

    key: str


class Nudge(Record, tag="nudge"):
    """A call waits, and no worker seems to be pulling from its queue."""

    queue: str


class SlowDown(Record, tag="slow-down"):
    """A service has asked for a pause."""

    scope: str
    seconds: float
    needs_relay: bool = False
    """From a confined worker, whose signals reach only its own group and the bridges."""


class BreakerState(Record, tag="breaker"):
    key: str
    failures: int = 0
    open_until: float = 0.0
    last_failure: bytes = b""
    """Its reason. It quotes the tool, so it is sealed, though the bucket is not encrypted."""
    only_caller: str = ""
    """A hash of the one caller who is refused, while its input may be all that is wrong."""


class Suspect(Record):
    """A call that has lost a worker, and has not run to its end since."""

    call: str
    since: float
    has_crashed: bool = False
    """It is known to be the cause."""


class SuspectCalls(Record, tag="suspects"):
    tool: str
    calls: dict[str, Suspect] = {}
    """By a hash of the arguments."""


class Controlled(Record, tag="controlled"):
    """Read this scope's control again. Workers can send signals too, so it says no more."""

    scope: str


class Drain(Record, tag="drain"):
    """Finish the calls in hand, and exit."""


class Forgotten(Record, tag="forgotten"):
    """You serve these definitions, but an operator has had the catalog forget them."""

    keys: tuple[str, ...]


class CancelRequest(Record, tag="cancel-request"):
    """A client cancelled a request, which another bridge may be serving, or have just answered."""

    request: str
    heard_by: str = ""
    is_done: bool = False
    """Its bridge has found the request."""


class Superseded(Record, tag="superseded"):
    """A repeat now waits in the place of this bridge's request."""

    bridge: str
    waiter: int


class Follow(Record, tag="follow"):
    """Another bridge also wants the notices about this link of a call."""

    key: str
    bridge: str


class Relay(Record, tag="relay"):
    """A worker has pulled a call that is for the one in its link, which is to run and ack it."""

    call: Call
    reply: Annotated[str, msgspec.Meta(pattern=r"\A\$JS\.ACK(\.[^\s.]+){7,}\Z")]

    @property
    def scope(self) -> str:
        """A confined worker may not address another, so there all of the tool's workers hear it."""
        link = self.call.link
        return tool_scope(link.tool) if link.group else worker_scope(link.worker, "")


class Redirect(Record, tag="redirect"):
    """The worker that this link of a call was for has gone. Empty lets any worker run it."""

    key: str
    worker: str


class WhoServes(Record, tag="who-serves"):
    """Say so if you serve this queue with this definition."""

    queue: str
    checksum: str


class Serves(Record, tag="serves"):
    """The answer. An empty checksum takes it back."""

    queue: str
    checksum: str
    worker: Annotated[str, msgspec.Meta(pattern=rf"\A{_PROCESS.pattern}\Z")]
    group: str = ""


class CallerAnswered(Record, tag="reply"):
    """A caller's responses to a question."""

    key: str
    question: str
    caller: str
    responses: Payload
    bridge: str = ""
    """Set for a newer client's next round, which is its whole reply and brings the call along."""


class StepEnding(Record):
    """How an inner call has ended: with an answer, or else with a failure."""

    answer: Payload | None = None
    is_error: bool = False
    failure: Failure | None = None
    """Its reason begins with the tool's name."""
    sentence: str = ""
    """What an agent would be told of the failure, if that is more than its reason."""
    is_on_record: bool = False
    """It was found or put under the step's key, and so speaks for earlier tries of the step too."""
    call_id: str = ""
    """The inner call that it tells of, if any."""
    has_run: bool = False
    """The failure is only that the tool's answer cannot be given."""
    is_pinned: bool = False
    """An earlier run has gone on past it, so every run gets it."""
    has_pinned: bool = False
    """All that the ask said its tool had gone on past is pinned."""
    had_effects: bool = False
    """As in `Outcome`."""
    erred: tuple[str, ...] = ()
    """The ids of the inner calls that must run again for a stored error to change."""

    @property
    def is_open(self) -> bool:
        """Whether a later run could get another ending. A hook's large answer is not pinned."""
        is_stored = self.answer and (self.is_on_record or self.answer.key)
        return not (self.is_pinned or is_stored)


class StepNews(Record, tag="step-news"):
    """A bridge's reply to a worker's word about an inner call. See `step_line.py`."""

    key: str
    ask: str
    bridge: Annotated[str, msgspec.Meta(pattern=rf"\A{_PROCESS.pattern}\Z")]
    only_reads: bool = False
    ending: StepEnding | None = None
    waits_for: str = ""
    """What the first caller is told while this call, or one below it, waits for an approver."""
    is_held: bool = False
    """It is not sent until an `Ask` has said that its worker knows of the end of this hold."""
    holds: int = 0
    """How many holds have ended."""


class Received(Record, tag="received"):
    """The large outcome of this call has reached its bridge."""

    call_id: str


class Watch(Record, tag="watch"):
    """Clients are subscribed to these resources of a library."""

    library: str
    caller: str
    uris: tuple[str, ...]


class Warm(Record, tag="warm"):
    """The tool with this key in the catalog will probably be called soon."""

    key: str


class Called(Record, tag="called"):
    """A bridge has let a call through. Its caller and session are hashes."""

    caller: str
    session: str | None
    tool: str


class Contender(Record, array_like=True, gc=False):
    """One caller's calls of one queue, on one bridge."""

    caller: str
    out: int
    due: float
    waiting: int = 0
    weight: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    since: float = 0.0
    """This and `weight` are those of the call that has waited longest."""


class LineState(Record, tag="line"):
    """How the line for a queue stands on one bridge, while it is busy on any."""

    queue: str
    bridge: str
    out: int
    is_busy: bool = False
    pace: float = 0.0
    clock: float = 0.0
    callers: tuple[Contender, ...] = ()


class ResourceUpdated(Record, tag="resource-updated"):
    library: str
    uri: str
    caller: str | None = None
    """Set if the resource belongs to one caller's instance of a server."""


class ElicitationCompleted(Record, tag="elicitation-completed"):
    """What a mounted server sent this caller's user to a URL for has been done."""

    caller: str
    id: str


class SessionChanged(Record, tag="session-changed"):
    """An older client's subscriptions or roots changed, and other bridges may serve it too."""

    session: str
    uris: tuple[str, ...]
    roots_changed: float = 0.0


class AskWorkers(Record, tag="ask-workers"):
    """Say what you are doing with this tool's calls, and all about one of them."""

    inquiry: str
    asker: str
    tool: str
    call_id: str = ""


class AskBridges(Record, tag="ask-bridges"):
    """Say which calls you have under way, or all about one of them, and perhaps cancel that."""

    inquiry: str = ""
    asker: str = ""
    call_id: str = ""
    cancel: bool = False
    since: float = 0.0
    """From when the failures that you remember are wanted."""
    wants_troubles: bool = False

    @classmethod
    def for_troubles(cls, now: float) -> "AskBridges":
        """It asks about a call that cannot exist, so that no bridge lists any."""
        return cls(call_id="none", since=now, wants_troubles=True)


ForJob = Cancel | CallerLeft | CallerBack | Follow | CallerAnswered | StepNews
ForWorkers = ForJob | Nudge | Received | Watch | Warm | SlowDown | BreakerState | SuspectCalls
ForRelays = Relay | Redirect | WhoServes | Serves
Inquiry = AskWorkers | AskBridges
Update = ResourceUpdated | ElicitationCompleted
ForBridges = CancelRequest | Superseded | Update | SessionChanged | Called | LineState
Signal = ForWorkers | ForRelays | ForBridges | Inquiry | Controlled | Drain | Forgotten
S = TypeVar("S", bound=Signal)
_signals: Codec[Signal] = Codec(Signal)


def _belongs(signal: Signal, scope: str) -> bool:
    """The right to speak on one scope, such as a shared limit, must give no say in another."""
    match signal:
        case Cancel() | CallerLeft() | CallerBack() | Follow() | CallerAnswered() | Redirect():
            return scope == tool_scope(signal.key.partition(".")[0])
        case StepNews():
            return scope == tool_scope(signal.key.partition(".")[0])
        case Nudge() | WhoServes() | Serves():
            return scope == tool_scope(signal.queue.partition(".")[0])
        case SlowDown() | Controlled() | Relay():
            return scope == signal.scope
        case Drain() | Forgotten():
            return scope.startswith("worker.")
        case BreakerState() | Warm():
            return signal.key.startswith(f"{scope}.")
        case SuspectCalls():
            return scope == tool_scope(signal.tool)
        case AskWorkers():
            return scope == tool_scope(signal.tool) and bool(_PROCESS.fullmatch(signal.asker))
        case Watch() | Received():
            return scope.startswith("tool.")
        case ResourceUpdated() | ElicitationCompleted():
            return scope == UPDATES
        case Called():
            return scope == SEQUENCES
        case LineState():
            return scope == TURNS
    return scope == BRIDGES


class Signals:
    def __init__(self, messenger: Messenger, subjects: Subjects) -> None:
        self._messenger = messenger
        self._subjects = subjects
        self._handlers: dict[type, list[Callable[[Any], None]]] = defaultdict(list)

    def on(self, kind: type[S], handler: Callable[[S], None]) -> None:
        self._handlers[kind].append(handler)

    async def join(self, scope: str) -> None:
        await self._messenger.listen(
            self._subjects.signals(scope), _signals, self._hear, "a signal"
        )
        if scope == BRIDGES:
            await self.join(UPDATES)

    async def send(self, scope: str, signal: Signal) -> None:
        subject = self._subjects.signals(UPDATES if isinstance(signal, Update) else scope)
        self._messenger.send(subject, signal)

    def _hear(self, signal: Signal, message: Message) -> None:
        if not _belongs(signal, message.subject.removeprefix(self._subjects.signals(""))):
            raise FormatError(f"it does not belong on {message.subject}")
        if type(signal) is Relay:
            signal.call.seal()
        for handler in self._handlers[type(signal)]:
            handler(signal)
