"""What the admin API says of calls, tools and workers. Times are ISO 8601, durations seconds."""

from enum import StrEnum
from typing import Any

from msgspec import Struct

from toolbus_bridge.operations.provenance import PolicyValue


class CallState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"
    """It began, and its bridge stopped before it recorded the end."""


class Why(StrEnum):
    """What a call waits for."""

    NO_WORKER = "no_worker"
    SLOTS = "slots"
    CONCURRENCY = "concurrency"
    TURN = "turn"
    BACKOFF = "backoff"
    APPROVAL = "approval"
    PAUSED = "paused"
    CALLER_RATE = "caller_rate"
    QUESTION = "question"
    LOST_WORKER = "lost_worker"
    STARTING = "starting"


class CallSummary(Struct, kw_only=True):
    """A call. One that waits for approval goes by the id of its request for approval."""

    id: str
    tool: str
    caller: str
    state: CallState
    began: str
    seconds: float
    """What it took, or has taken so far."""
    cause: str = ""
    """In a sentence: why it waits or failed, where it runs, or which fallback served it."""
    advice: str = ""
    """What an operator can do about it."""
    why: Why | None = None
    limit: str | None = None
    """Whose turn it waits for: `tool.<name>`, `limit.<name>` or `caller.<name>`."""
    until: str | None = None
    """When the wait should be over, if that is known."""
    kind: str | None = None
    """Of a failure: an error kind, or `tool_error`."""
    served_by: str | None = None
    """The tool that has the call now, or that answered it."""
    dead_letter: bool = False
    needs_force: bool = False
    """A replay of its dead letter could repeat an effect."""


class TimelineEvent(Struct, kw_only=True):
    """One line of a call's timeline."""

    time: str
    what: str
    """`began`, `attempt`, `fallback`, `waiting` or `ended`."""
    text: str
    tool: str | None = None
    worker: str | None = None
    seconds: float | None = None
    kind: str | None = None
    """Set if this is a failure."""


class CallDetail(CallSummary, kw_only=True):
    """A call, with all that is known of it."""

    version: str = ""
    arguments: Any = None
    """Masked and cut as in the audit log. Null if they are not at hand."""
    timeline: list[TimelineEvent] = []
    deadline: str | None = None
    bridge: str | None = None
    """Null for a live call that no bridge follows."""
    cost: float = 0.0
    trace_id: str | None = None
    trace_url: str | None = None
    can_cancel: bool = False


class CallList(Struct, kw_only=True):
    """The calls that match."""

    live: list[CallSummary]
    """Oldest first."""
    finished: list[CallSummary]
    """Newest first."""
    waiting: int
    running: int
    """These two count all that match the tool and the caller, also beyond the limit."""
    more: bool
    """Further finished calls may match: older ones, or with a cursor newer ones."""
    cursor: str
    """With this, the next answer has only the calls that finished after this one."""
    warnings: list[str] = []
    """What this answer may lack, and why."""


class Health(StrEnum):
    """Worst first."""

    WITHHELD = "withheld"
    PAUSED = "paused"
    QUEUE_FULL = "queue_full"
    NO_WORKER = "no_worker"
    BREAKER_OPEN = "breaker_open"
    FAILING = "failing"
    THROTTLED = "throttled"
    BUSY = "busy"
    OFFLINE = "offline"
    """It has had no worker for so long that it is not listed, and no call waits for it."""
    RETIRED = "retired"
    HEALTHY = "healthy"

    @property
    def level(self) -> str:
        if self in (Health.OFFLINE, Health.RETIRED):
            return "off"
        if self in (Health.PAUSED, Health.THROTTLED, Health.BUSY):
            return "warning"
        return "ok" if self is Health.HEALTHY else "error"


class ToolSummary(Struct, kw_only=True):
    """A tool's health."""

    name: str
    version: str
    """The one that a call gets."""
    health: Health
    level: str
    """`ok`, `warning`, `error`, or `off` for a tool that is out of use."""
    cause: str = ""
    advice: str = ""
    workers: int = 0
    queued: int = 0
    in_progress: int = 0
    """Calls that a worker holds: running, or waiting for a turn or a retry."""
    oldest_queued: float = 0.0
    paused: bool = False
    deprecated: bool = False


class ToolList(Struct, kw_only=True):
    """Every tool that was registered and has not been forgotten, by name."""

    tools: list[ToolSummary]
    problems: list[str]
    """What workers and the catalog report, such as a mounted server that is down."""


class VersionView(Struct, kw_only=True):
    version: str
    stage: str
    is_default: bool
    workers: list[str]
    provider: str | None = None
    """The mounted server behind it."""


class BreakerView(Struct, kw_only=True):
    state: str
    """`closed`, `open`, `half_open` (the next call is a test) or `off`."""
    failures: int
    opens_at: int
    open_until: str | None = None


class SelfTestCase(Struct, kw_only=True):
    case: str
    status: str
    seconds: float
    detail: str


class SelfTest(Struct, kw_only=True):
    status: str
    by: str
    at: str
    findings: list[SelfTestCase]


class ToolDetail(ToolSummary, kw_only=True):
    """A tool, with the definition and the policy of the version that a call gets."""

    description: str
    read_only: bool
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None
    versions: list[VersionView]
    policy: list[PolicyValue]
    max_queued: int
    breaker: BreakerView
    self_test: SelfTest | None


class WorkerView(Struct, kw_only=True):
    id: str
    state: str
    """`starting`, `serving` or `draining`."""
    weight: float
    group: str | None
    tools: list[str]
    problems: list[str]
    warnings: list[str]


class WorkerList(Struct, kw_only=True):
    """The workers that are alive."""

    workers: list[WorkerView]
