"""`/admin/audit`."""

import contextlib
import math
import re
import time
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from starlette.exceptions import HTTPException

from toolbus.model.errors import BrokerError, Kind
from toolbus.model.id_tails import tail_in
from toolbus.stores.audit import KINDS, AuditRecord
from toolbus.stores.audit_search import Filter, Position, search
from toolbus.text import values
from toolbus_bridge.admin import answers
from toolbus_bridge.admin.routing import LIMIT, AdminRequest, Route, parameter
from toolbus_bridge.mcp.results import timestamp

OUTCOMES = ("success", "tool_error", *(kind.value for kind in Kind))
_MOMENT = 'an ISO 8601 time, or an age such as "15m"'
_PARAMETERS = {
    "caller": parameter("A caller's name."),
    "tool": parameter("A glob, for the tool that was called or that served."),
    "call_id": parameter("A call's id, or its last 8 digits."),
    "outcome": parameter("How the call ended.", Literal[OUTCOMES]),
    "kind": parameter("The kind of record.", Literal[KINDS]),
    "since": parameter(f"From {_MOMENT}."),
    "until": parameter(f"Up to {_MOMENT}."),
    "order": parameter("Which come first; the newest by default.", Literal["newest", "oldest"]),
    "limit": LIMIT,
    "cursor": parameter("The `cursor` or `end` of an earlier answer."),
}
_MAX_TEXT = 256
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


async def list_records(asked: AdminRequest) -> object:
    """Search the audit log. A page can be empty and still have `more`."""
    query = checked_query(asked, _PARAMETERS)
    wanted = Filter(
        caller=query.get("caller", ""),
        tool=query.get("tool", ""),
        call_id=tail_in(call_id := query.get("call_id", "")) or call_id,
        outcome=choice(query, "outcome", OUTCOMES),
        kind=choice(query, "kind", KINDS),
        since=_moment(query, "since", -math.inf),
        until=_moment(query, "until", math.inf),
    )
    backwards = choice(query, "order", ("newest", "oldest")) != "oldest"
    limit, cursor = asked.count("limit", 100, 1000), _cursor(query.get("cursor"))
    with contextlib.suppress(BrokerError):  # A broker whose disk is full can still be read.
        await asked.bridge.auditor.flush()
    page = await search(asked.bridge.bus.audit, wanted, limit, cursor, backwards)
    return {
        "records": [_shown(entry) for entry in page.entries],
        "cursor": str(page.cursor),
        "more": page.more,
        "end": str(page.end),
        **{
            name: datetime.fromtimestamp(moment, UTC).isoformat()
            for name, moment in (("since", wanted.since), ("until", wanted.until))
            if math.isfinite(moment)
        },
    }


def checked_query(asked: AdminRequest, known: Collection[str]) -> dict[str, str]:
    query = dict(asked.http.query_params)
    for name, value in query.items():
        # A misspelt filter would otherwise match everything.
        if name not in known:
            hint = values.nearest(name[:64], known)
            raise HTTPException(400, f"There is no parameter {name[:64]!r}. {hint}")
        if len(value) > _MAX_TEXT:
            raise HTTPException(400, f"{name} may have {_MAX_TEXT} characters at most.")
    return query


def choice(query: dict[str, str], name: str, choices: Collection[str]) -> str:
    if (given := query.get(name, "")) and given not in choices:
        raise HTTPException(400, f"There is no {name} {given!r}. {values.nearest(given, choices)}")
    return given


def _moment(query: dict[str, str], name: str, default: float) -> float:
    if not (given := query.get(name)):
        return default
    try:
        moment = datetime.fromisoformat(given)
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        # A bare number could be an age or a Unix time.
        seconds = time.time() - values.seconds(given) if given[-1].isalpha() else math.nan
    if not 0 <= seconds < 1e11:
        examples = 'a time such as "2026-03-01T12:00:00Z", or an age such as "15m"'
        raise HTTPException(400, f"{name} must be {examples}, not {given!r}.")
    return seconds


def _cursor(given: str | None) -> Position | None:
    if not given:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,18})\.([0-9]{1,6})", given)):
        raise HTTPException(400, "cursor must be the `cursor` or `end` of an earlier answer.")
    return Position(int(match[1]), int(match[2]))


def _shown(entry: AuditRecord) -> dict[str, Any]:
    record: dict[str, Any] = _fields(msgspec.json.encode(entry))
    record["time"] = timestamp(entry.time)
    if entry.seconds is not None:
        record["seconds"] = round(entry.seconds, 6)
    if entry.attempts:
        record["attempts"] = [
            msgspec.structs.asdict(each) | {"started": timestamp(each.started)}
            for each in entry.attempts
        ]
    return record


ROUTES = [
    Route(
        "GET",
        "/admin/audit",
        list_records,
        answer=answers.AuditPage,
        query=_PARAMETERS,
        errors={400: "A parameter is unknown, or has a bad value."},
    )
]
