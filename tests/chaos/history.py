"""All that the checker may know about a run. None of it is read from the bus's own records."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

DEADLINE = 60.0
NOT_IDEMPOTENT = {"write", "careful_write", "paced_write", "write_or_read", "write_or_write"}
ORDER, STEPS = "order", ("charge", "ship", "mail")
"""A resumable tool, and the writes that it calls."""
NOT_IDEMPOTENT |= {"crowded_write", "hoard_results", *STEPS}
AIMS = {
    f"{when} {step}": f"{point}-{step}"
    for step in STEPS
    for when, point in (("before", "before"), ("awaiting", "during"), ("during", "during"))
} | {"after mail": "after-mail"}
"""When a kill can meet an order, and the point at which that is held for it. A kill during a step
takes the step's worker. One while the order awaits it takes only the order's."""
CUT_OFF = ("dropped", "timed out", "crossed")
"""The endings of a request after which its client calls again."""
MIXED = "mixed"
CALLERS = (MIXED, "flood", "quiet", "hoarder", "bulky", "ambushed")
"""The first makes the ordinary calls. Those of the others are part of a fault."""
CROWDED_TOOLS = {"crowded_write": 0.0, "crowded_read": 0.2}
"""The tools that are flooded, one under a rate and one under a concurrency, and their seconds."""
RECOVERY = 4.0
"""About how long a process needs after a fault, before it serves again."""
ELECTION = 8.0
"""How long the brokers may stay unable to store, after a fault of theirs has ended."""
SETTLING = 8.0
"""How long after any fault turns may be unfair: a dead worker's places are counted for 7 s."""


def secret_of(caller):
    return f"the-token-of-the-caller-{caller}"


class Finding(NamedTuple):
    kind: str
    detail: str


@dataclass(frozen=True)
class Limit:
    tools: tuple[str, ...]
    per_second: int
    burst: int


SHARED_LIMIT = Limit(("paced_read", "paced_write"), per_second=16, burst=3)
OWN_LIMIT = Limit(("paced_write",), per_second=8, burst=1)
CROWDED_LIMIT = Limit(("crowded_write",), per_second=20, burst=1)


@dataclass
class Answer:
    call_id: str
    served_by: str
    text: str
    """Cut short if it is long."""
    digest: str
    """Of the whole text."""
    error: str | None = None

    @property
    def says_did_not_run(self):
        return bool(self.error) and "did not run" in self.text

    @property
    def is_half_done(self):
        return bool(self.error) and "of its steps" in self.text

    @property
    def doubts_later_steps(self):
        return bool(re.search("(later|some of its) steps may have run", self.text))

    def steps_that(self, what, by_name=False):
        """The steps of which it says that they `ran`, or that they `may have run`."""
        said = self.text.partition("of its steps")[2].partition(";")[0]
        if by_name:
            said = said.removesuffix(", and later steps may have run")
        elif said == f" {what}" or said.endswith(f"later steps {what}"):
            return set(STEPS) - self.steps_that("ran")
        match = re.search(rf"(?:^|, | and )((?:\w+, )*\w+) {what}", said)
        return set(match[1].split(", ")) if match else set()

    @property
    def says_could_not_look(self):
        """It is no call's outcome: the bridge could not get at the call that this may repeat."""
        reasons = ("could not look up its idempotency key", "could not hand that call over")
        return bool(self.error) and any(reason in self.text for reason in reasons)

    @property
    def says_nothing_was_heard(self):
        return bool(self.error) and "gave no answer by the deadline" in self.text

    @property
    def says_broker_is_away(self):
        return self.says_did_not_run and "because the broker is away" in self.text


@dataclass
class Request:
    """One `tools/call` or `tasks/get` that reached a bridge."""

    bridge: str
    sent: float
    ended: float
    ending: str
    """answered, working (a task), not ready, dropped, timed out, crossed (it timed out, but its
    answer was already on the way), silent, or refused (in any other way)."""
    answer: Answer | None = None
    detail: str = ""


@dataclass
class Call:
    token: str
    """Unique, and among the arguments, so the journal can tell whose call a tool ran."""
    tool: str
    at: float = 0.0
    """When to send it, in seconds from the start."""
    seconds: float = 0.0
    refusals: int = 0
    padding: int = 0
    swell: int = 0
    """How many bytes the result has beyond the padding."""
    caller: str = MIXED
    keyed: bool = False
    takes_tasks: bool = False
    legacy: bool = False
    repeat_after: float | None = None
    timeout: float | None = None
    """After how long its client gives up on the first request. It waits twice as long each time."""
    aim: str = ""
    """Which of AIMS it was at when an aimed kill came."""
    requests: list[Request] = field(default_factory=list)

    @property
    def sent(self):
        return min(request.sent for request in self.requests)

    @property
    def ended(self):
        return max(request.ended for request in self.requests)

    @property
    def answered(self):
        with_answer = (request for request in self.requests if request.answer)
        return sorted(with_answer, key=lambda request: request.ended)

    @property
    def result(self):
        """`success`, an error kind or `no answer`."""
        return (self.answered[-1].answer.error or "success") if self.answered else "no answer"

    @property
    def was_repeated_without_key(self):
        is_cut_off = any(each.ending in CUT_OFF for each in self.requests)
        return is_cut_off and not self.keyed


@dataclass
class Run:
    """One start of a tool, as the tool wrote it down."""

    token: str
    tool: str
    call_id: str
    """For a step, that of its order."""
    pid: int
    started: float
    ended: float | None = None
    changed_nothing: bool = False
    digest: str | None = None


@dataclass
class Fault:
    action: str
    """kill, freeze, partition, black-hole, slow-link, hoard, full-disk or flood."""
    target: str
    """A process such as `worker 2`, or else `brokers` or `bus`, whose pid is 0."""
    pid: int
    began: float
    ended: float
    """When the process was started again or thawed, or the trouble was otherwise over."""
    bit: bool = True
    """False if it left no trace, like a cut of a link over which nothing was sent."""
    is_aimed: bool = False
    """It is a kill that waited for orders to reach each of their points."""


@dataclass
class History:
    calls: list[Call]
    runs: list[Run]
    faults: list[Fault]


def runs_in(journal):
    runs = {}
    for line in journal:
        if line["event"] == "start":
            started = (line[key] for key in ("token", "tool", "call_id", "worker", "at"))
            runs[line["run"]] = Run(*started)
        elif line["event"] != "held":
            run = runs[line["run"]]
            run.ended, run.digest = line["at"], line.get("digest")
            run.changed_nothing = line["event"] == "changed nothing"
    return sorted(runs.values(), key=lambda run: run.started)
