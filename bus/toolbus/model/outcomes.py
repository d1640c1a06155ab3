"""What becomes of a call: its attempts, its failures and its end. Times are Unix seconds."""

import operator

import msgspec

from toolbus.model.codec import Record
from toolbus.model.credentials import Lack
from toolbus.model.errors import Cause, Kind
from toolbus.model.evidence import Evidence
from toolbus.model.payload import Payload

_cost = operator.attrgetter("cost")


class Attempt(Record):
    """One run of a tool."""

    tool: str
    worker: str
    started: float
    seconds: float = 0.0
    kind: Kind | None = None
    """None if the tool answered."""
    reason: str = ""
    cost: float = 0.0
    turn_wait: float = 0.0
    """The seconds that it first waited for its turn."""
    timed_out: bool = False
    """Its kind does not say so if the tool may have taken effect."""
    asking: float = 0.0
    """How many of its seconds went on waiting for the answers to its questions."""
    crashed: bool = False
    """It is known to have ended the process that ran it."""
    evidence: Evidence | None = None


class Failure(Record):
    """Why one link gave no answer."""

    tool: str
    kind: Kind
    reason: str
    """The rest of a sentence that starts with the tool's name."""
    safe: bool = True
    """Whether a repeat is safe."""
    retry_after: float | None = None
    advice: str = ""
    """What to do next, if not what the kind suggests."""
    caller_left: bool = False
    """The link was given up, having changed nothing, because nobody waited for it."""
    shed: bool = False
    """The link was not started, because it was unlikely to finish in its time."""
    stopped: bool = False
    """It was cancelled in mid-attempt, though its kind has to say that the outcome is unknown."""
    evidence: Evidence | None = None
    """Only of a fault outside any attempt."""
    lack: Lack | None = None
    """Set if all that is wrong is that the caller has no credential that works."""
    is_half_done: bool = False
    """Some of its inner calls took effect, or may have."""
    in_doubt: tuple[str, ...] = ()
    """The ids of the inner calls, at any depth, whose unknown outcome or own error ended it."""
    cause: str = ""
    """A `Cause`. It is stored as text, so that a later release can add more."""

    @property
    def told_cause(self) -> str:
        """Its cause, also where that follows from its other fields."""
        is_busy = self.shed or self.kind is Kind.RATE_LIMIT
        return self.cause or (Cause.BUSY if is_busy else "")


def evidence_size(*holders: Attempt | Failure) -> int:
    return sum(each.evidence.size for each in holders if each.evidence)


class Hop(Record, tag="hop"):
    """Where a call stands in its chain. As a link's ending, it hands the call to the next."""

    link: int
    entered: float
    failures: tuple[Failure, ...] = ()
    attempts: tuple[Attempt, ...] = ()


class InstanceMark(msgspec.Struct, frozen=True, order=True, omit_defaults=True):
    """Which instance of a server ran a call. Of one worker's marks, the greater is the later."""

    worker: str = ""
    number: int = 0
    """That of the caller's own instance. For the common one, the last that was given out."""
    is_common: bool = False


class Outcome(Record, tag="outcome"):
    """How a call ended: with a tool's answer, or else with the failure of each link."""

    link: int
    tool: str
    version: str
    ended: float
    answer: Payload | None = None
    is_rpc_error: bool = False
    """The answer is a mounted server's JSON-RPC error, not a result."""
    failures: tuple[Failure, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    never_ran: bool = False
    """True only where that is certain."""
    is_error: bool = False
    """The answer is the tool's own error, of either sort."""
    instance: InstanceMark | None = None
    """Where the last attempt ran, if that was in a mounted server that can keep state."""
    cache_mark: str = ""
    """Set by a worker if the answer may be cached: `Caching.mark` of the definition that ran."""
    cache_age: float | None = None
    """Set if the cache gave the answer: how many seconds old it was."""
    reworded: str | None = None
    """What a hook has made of the failure's sentence. The failures then quote no tool."""
    had_effects: bool = False
    """The answer is an error, but some of its inner calls took effect, or may have."""
    passed_on: tuple[str, ...] = ()
    """The ids of the inner calls, at any depth, whose error the answer only repeats."""

    @property
    def cost(self) -> float:
        cost: float = sum(map(_cost, self.attempts))
        return cost

    @property
    def failure(self) -> Failure:
        """The failure that says most: of the last link that ran or may have, else of the first."""
        ran = {attempt.tool for attempt in self.attempts}
        telling = (
            each
            for each in reversed(self.failures)
            if each.tool in ran or each.kind not in (Kind.UNAVAILABLE, Kind.RATE_LIMIT)
        )
        return next(telling, self.failures[0])

    @property
    def caller_left(self) -> bool:
        """Whether the call ended only for want of a caller, so that a repeat starts afresh."""
        return not self.answer and self.failures[-1].caller_left

    @property
    def was_cancelled(self) -> bool:
        return not self.answer and (self.failure.stopped or self.failure.kind is Kind.CANCELLED)

    @property
    def was_shed(self) -> bool:
        """Whether overload alone ended the call, so that there is nothing in it to look into."""
        return not (self.answer or self.attempts) and all(each.shed for each in self.failures)


Ending = Hop | Outcome
