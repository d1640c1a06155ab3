"""The answers of the routes that put theirs together as dicts, for the OpenAPI description."""

from typing import Any

from msgspec import UNSET, Struct, UnsetType, field

from toolbus.model.envelopes import Failure
from toolbus.model.errors import Kind
from toolbus_bridge.access.approvals import State
from toolbus_bridge.catalog.reports import CheckStatus
from toolbus_bridge.model.retirement import Stage


class AttemptRecord(Struct):
    """One run of a tool. `kind` is null if the tool answered."""

    tool: str
    worker: str
    started: str
    seconds: float
    kind: Kind | None
    reason: str
    cost: float
    turn_wait: float
    timed_out: bool


class DeadLetter(Struct):
    """`needs_force` says that a replay could repeat an effect."""

    id: str
    tool: str
    caller: str
    ended: str
    kind: Kind
    message: str
    needs_force: bool
    trace_id: str | None
    attempts: list[AttemptRecord]


class DeadLetterWithArguments(DeadLetter):
    """Its arguments are masked."""

    arguments: dict[str, Any]


class DeadLetters(Struct):
    dead_letters: list[DeadLetter]
    unreadable: list[str] | UnsetType = UNSET


class Dropped(Struct):
    dropped: str


class ToolResult(Struct, rename="camel"):
    """An MCP tool result. `_meta["toolbus/call"]` describes the new call."""

    content: list[dict[str, Any]]
    meta: dict[str, Any] = field(name="_meta")
    result_type: str
    is_error: bool | UnsetType = UNSET
    structured_content: Any = UNSET


class Approval(Struct):
    """Its arguments are not masked."""

    id: str
    caller: str
    tool: str
    version: str
    risk: int
    state: State
    asked: str
    expires: str
    arguments: Any = UNSET


class Approvals(Struct):
    approvals: list[Approval]
    unreadable: list[str] | UnsetType = UNSET


class Revoked(Struct):
    caller: str
    tool: str


class Consent(Revoked):
    by: str
    at: str


class Consents(Struct):
    consents: list[Consent]


class AuditRecord(Struct):
    """Fields that do not apply are left out. docs/guides/audit.md describes them."""

    time: str
    kind: str
    caller: str | UnsetType = UNSET
    method: str | UnsetType = UNSET
    tool: str | UnsetType = UNSET
    version: str | UnsetType = UNSET
    call_id: str | UnsetType = UNSET
    risk: int | UnsetType = UNSET
    arguments: Any = UNSET
    arguments_bytes: int | UnsetType = UNSET
    decision: str | UnsetType = UNSET
    decided_by: str | UnsetType = UNSET
    trace_id: str | UnsetType = UNSET
    outcome: str | UnsetType = UNSET
    message: str | UnsetType = UNSET
    served_by: str | UnsetType = UNSET
    served_version: str | UnsetType = UNSET
    seconds: float | UnsetType = UNSET
    cost: float | UnsetType = UNSET
    attempts: list[AttemptRecord] | UnsetType = UNSET
    attempts_left_out: int | UnsetType = UNSET
    failures: list[Failure] | UnsetType = UNSET
    adopted: bool | UnsetType = UNSET
    action: str | UnsetType = UNSET
    count: int | UnsetType = UNSET
    bridge: str | UnsetType = UNSET
    number: int | UnsetType = UNSET


class AuditPage(Struct):
    """`cursor` leads to the next page, and `end` to what is written later."""

    records: list[AuditRecord]
    cursor: str
    more: bool
    end: str
    since: str | UnsetType = UNSET
    until: str | UnsetType = UNSET


class AcceptedListing(Struct):
    """`by` is null for one that was pinned at first sight."""

    version: str
    checksum: str
    at: str
    by: str | None


class OfferedListing(Struct):
    version: str
    provider: str | None
    checksum: str


class ListingDiff(OfferedListing):
    against: str | None
    diff: list[str]


class Pin(Struct):
    tool: str
    accepted: list[AcceptedListing]
    changes: list[OfferedListing]


class PinWithDiffs(Struct):
    tool: str
    accepted: list[AcceptedListing]
    changes: list[ListingDiff]


class Pins(Struct):
    pins: list[Pin]


class PinAccepted(Struct):
    tool: str
    accepted: OfferedListing


class PinRemoved(Struct):
    tool: str
    is_pinned_anew: bool


class Straggler(Struct):
    caller: str
    calls: int
    last: str


class Version(Struct):
    tool: str
    version: str
    workers: int
    stage: Stage
    callers: list[Straggler]
    sunset: str | UnsetType = UNSET
    replacement: str | UnsetType = UNSET


class Versions(Struct):
    versions: list[Version]


class CheckFinding(Struct):
    case: str
    status: CheckStatus
    seconds: float
    detail: str


class ReportView(Struct):
    status: CheckStatus
    by: str
    at: str
    findings: list[CheckFinding]


class Check(Struct):
    tool: str
    version: str
    description: str
    read_only: bool
    runs: bool
    report: ReportView | None


class CheckExample(Struct):
    """Masked. `fits` says whether its arguments fit the tool's schema."""

    request: str
    arguments: dict[str, Any]
    fits: bool
    result: Any = UNSET
    contains: str | UnsetType = UNSET
    error: str | UnsetType = UNSET


class CheckWithExamples(Check):
    is_default: bool
    examples: list[CheckExample]


class Checks(Struct):
    tools: list[CheckWithExamples]
