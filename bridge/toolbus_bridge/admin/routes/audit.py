"""`/admin/audit`."""

import math
import re
import time
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType
from starlette.exceptions import HTTPException

from toolbus.model.audit import DONE, KINDS, REFUSED, AuditRecord
from toolbus.model.call_ids import tail_in
from toolbus.model.errors import Kind
from toolbus.model.evidence import Evidence
from toolbus.model.outcomes import Attempt
from toolbus.stores.audit import AuditLog
from toolbus.stores.audit_search import Filter, Position, search
from toolbus_bridge.admin.routing import FIND, LIMIT, AdminRequest, Route, parameter
from toolbus_bridge.model.results import timestamp
from toolbus_bridge.observers.audit.auditor import Auditor

OUTCOMES = ("success", "tool_error", DONE, REFUSED, *(kind.value for kind in Kind))
_LOOK_FOR = 1.0
"""Seconds for which a search that has found nothing goes on."""
_MOMENT = 'an ISO 8601 time, or an age such as "15m"'
_PARAMETERS = {
    "caller": parameter("A caller's name."),
    "tool": parameter("A glob, for the tool that was called or that served."),
    "call_id": parameter("A call's id, or its last 8 digits."),
    "find": FIND,
    "outcome": parameter("How the call or the action ended.", Literal[OUTCOMES]),
    "kind": parameter("The kind of record.", Literal[KINDS]),
    "since": parameter(f"From {_MOMENT}."),
    "until": parameter(f"Up to {_MOMENT}."),
    "order": parameter("Which come first; the newest by default.", Literal["newest", "oldest"]),
    "limit": LIMIT,
    "cursor": parameter("The `cursor` or `end` of an earlier answer."),
}
_ERRORS = {400: "A parameter is unknown, or has a bad value."}
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class AttemptView(Struct):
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
    crashed: bool
    evidence: Evidence | None


def attempt_view(attempt: Attempt) -> AttemptView:
    fields = {name: getattr(attempt, name) for name in AttemptView.__struct_fields__}
    fields["started"] = timestamp(attempt.started)
    return AttemptView(**fields)


def _as_shown(field: msgspec.structs.FieldInfo) -> Any:
    """A stored field as the API has it. One with a default is left out, and so is never null."""
    differing = {"time": str, "attempts": list[AttemptView], "arguments": Any}
    kind = (differing | {"risk": int, "seconds": float, "cost": float}).get(field.name, field.type)
    return (field.name, kind) if field.required else (field.name, kind | UnsetType, UNSET)


RecordView: Any = msgspec.defstruct(
    "RecordView",
    (_as_shown(each) for each in msgspec.structs.fields(AuditRecord) if each.name != "safe"),
    namespace={"__doc__": "Fields that do not apply are left out. The audit guide describes them."},
)


class AuditPage(Struct):
    """`cursor` leads to the next page, and `end` to what is written later."""

    records: list[RecordView]
    cursor: str
    more: bool
    end: str
    since: str | UnsetType = UNSET
    until: str | UnsetType = UNSET
    stopped_at: str | UnsetType = UNSET
    """Set if the search stopped before the page was full: the time to which it has read."""


@Route("GET", "/admin/audit", query=_PARAMETERS, errors=_ERRORS)
async def list_records(request: AdminRequest, log: AuditLog, auditor: Auditor) -> AuditPage:
    """Search the audit log. A page can be empty and still have `more`."""
    query = request.filters(_PARAMETERS)
    wanted = Filter(
        caller=query.get("caller", ""),
        tool=query.get("tool", ""),
        call_id=tail_in(call_id := query.get("call_id", "")) or call_id,
        outcome=request.choice("outcome", OUTCOMES),
        kind=request.choice("kind", KINDS),
        since=request.moment("since", -math.inf),
        until=request.moment("until", math.inf),
        keywords=request.keywords,
    )
    backwards = request.choice("order", ("newest", "oldest")) != "oldest"
    limit, cursor = request.count("limit", 100, 1000), _cursor(query.get("cursor"))
    await auditor.flush()
    give_up = time.monotonic() + _LOOK_FOR
    page = await search(log, wanted, limit, cursor, backwards, with_endings=True)
    end = page.end
    while page.more and not page.entries and time.monotonic() < give_up:
        page = await search(log, wanted, limit, page.cursor, backwards, with_endings=True)
    since, until = (
        datetime.fromtimestamp(moment, UTC).isoformat() if math.isfinite(moment) else UNSET
        for moment in (wanted.since, wanted.until)
    )
    records = [_view(entry) for entry in page.entries]
    answer = AuditPage(records, str(page.cursor), page.more, str(end), since, until)
    if page.more and len(records) < limit and page.reached:
        answer.stopped_at = timestamp(page.reached)
    return answer


def _cursor(given: str | None) -> Position | None:
    if not given:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,18})\.([0-9]{1,6})", given)):
        raise HTTPException(400, "cursor must be the `cursor` or `end` of an earlier answer.")
    return Position(int(match[1]), int(match[2]))


def _view(entry: AuditRecord) -> Any:
    record: dict[str, Any] = _fields(msgspec.json.encode(entry))
    record.pop("safe", None)  # Its message says the same.
    record["time"] = timestamp(entry.time)
    if entry.seconds is not None:
        record["seconds"] = round(entry.seconds, 6)
    if entry.attempts:
        record["attempts"] = [attempt_view(each) for each in entry.attempts]
    return RecordView(**record)
