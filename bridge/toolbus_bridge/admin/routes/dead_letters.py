"""`/admin/dead`."""

import math
import re
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType, field
from starlette.exceptions import HTTPException

from toolbus.concurrency.bulk_reads import in_batches
from toolbus.model.errors import Kind
from toolbus.stores.dead_letters import DeadLetter, place_of
from toolbus.telemetry import masking, tracing
from toolbus_bridge.admin.routes.audit import AttemptView, attempt_view
from toolbus_bridge.admin.routing import (
    ARGUMENTS_GONE,
    FIND,
    LIMIT,
    SHARED_TAIL,
    AdminRequest,
    Route,
    parameter,
)
from toolbus_bridge.mcp.revisions import modern_result
from toolbus_bridge.model.results import CALL_META, timestamp
from toolbus_bridge.operations.diagnosis.finished import FinishedCalls
from toolbus_bridge.operations.letters.index import LetterIndex
from toolbus_bridge.operations.letters.replayer import ConflictError, Replayer
from toolbus_bridge.operations.letters.replays import Replay, Replays
from toolbus_bridge.operations.letters.rows import LetterFilter, Row

_MISSING = {404: "There is no such dead letter."}
_BAD_FILTER = {400: "A parameter is unknown, or has a bad value."}
_KINDS = tuple(each.value for each in Kind)
_MOST_NAMES = 200
_MOMENT = 'an ISO 8601 time, or an age such as "15m"'
_FILTERS = {
    "tool": parameter("A glob, for the tool that was called."),
    "caller": parameter("A caller's name."),
    "kind": parameter("An error kind.", Literal[_KINDS]),
    "since": parameter(f"Ended from {_MOMENT}."),
    "until": parameter(f"Ended up to {_MOMENT}."),
    "find": FIND,
    "needs_force": parameter("Only those that may have taken effect, or only the others.", bool),
}
_PAGED = _FILTERS | {"limit": LIMIT, "cursor": parameter("The `cursor` of an earlier answer.")}


class LetterBrief(Struct):
    """`needs_force` says that a replay could repeat an effect. `replay` is one under way."""

    id: str
    tool: str
    needs_force: bool
    replay: Replay | None


class LetterSummary(LetterBrief):
    """`excerpt` has the masked arguments, shortened. It is null if they are gone or very large."""

    caller: str
    ended: str
    kind: Kind
    message: str
    excerpt: str | None
    trace_id: str | None
    attempts: list[AttemptView]


class LetterDetail(LetterSummary):
    """Its arguments are masked."""

    arguments: dict[str, Any]


class LetterCount(Struct):
    total: int


class LetterList(LetterCount):
    """`safe` and `in_doubt` count all that match the filters, whatever `needs_force` asks for.

    `unread` letters are in `total`, and nowhere else yet: ask again. `cursor` leads to older ones.
    `pushed_out` says how many letters of each tool have been deleted to make room.
    """

    dead_letters: list[LetterSummary]
    matching: int
    safe: int
    in_doubt: int
    unread: int
    cursor: str | None
    tools: list[str]
    callers: list[str]
    unreadable: list[str] | UnsetType = UNSET
    pushed_out: dict[str, int] | UnsetType = UNSET


class LetterSelection(Struct):
    """It is whole only once `unread` is 0, so ask again until then."""

    dead_letters: list[LetterBrief]
    unread: int
    unreadable: list[str] | UnsetType = UNSET


class ReplayStatus(Struct):
    replay: Replay | None


class Dropped(Struct):
    """`replay` is one that the drop has `stopped`, or came too late for."""

    dropped: str
    replay: Replay | UnsetType = UNSET


class ToolResult(Struct, rename="camel"):
    """An MCP tool result. `_meta["toolbus/call"]` describes the new call."""

    # This only describes the answer: a tool's result is passed on whole, with any further fields.
    content: list[dict[str, Any]]
    meta: dict[str, Any] = field(name="_meta")
    result_type: str
    is_error: bool | UnsetType = UNSET
    structured_content: Any = UNSET


@Route("GET", "/admin/dead", query=_PAGED, errors=_BAD_FILTER)
async def list_letters(request: AdminRequest, index: LetterIndex, replays: Replays) -> LetterList:
    """The calls that have failed for good, newest first."""
    wanted, doubts = _filter(request, _PAGED)
    limit, cursor = request.count("limit", 100, 1000), request.query_params.get("cursor", "")
    if not re.fullmatch(r"[0-9a-f]*", cursor):
        raise HTTPException(400, "cursor must be the `cursor` of an earlier answer.")
    listing, now = await index.listing(), time.time()
    rows = list(filter(wanted.matches, listing.rows))
    counts = Counter(row.in_doubt_from < now for row in rows)
    rows = [row for row in rows if (row.in_doubt_from < now) in doubts]
    rest = [row for row in rows if row.id < cursor] if cursor else rows
    page, under_way = rest[:limit], await replays.by_letter()

    async def summary(row: Row) -> LetterSummary | None:
        letter = await index.letters.at(row.place)
        return _summary(row, letter, under_way) if letter else None

    return LetterList(
        total=len(listing.rows) + listing.unread + len(listing.unreadable),
        dead_letters=list(filter(None, await in_batches(summary, page))),
        matching=len(rows),
        safe=counts[False],
        in_doubt=counts[True],
        unread=listing.unread,
        cursor=page[-1].id if len(rest) > limit else None,
        tools=_commonest(row.tool for row in listing.rows),
        callers=_commonest(row.caller for row in listing.rows),
        unreadable=listing.unreadable or UNSET,
        pushed_out=await index.letters.pushed_out() or UNSET,
    )


@Route("GET", "/admin/dead/count")
async def count_letters(request: AdminRequest, index: LetterIndex) -> LetterCount:
    """How many dead letters there are. It reads none of them."""
    return LetterCount((await index.letters.extent()).kept)


@Route("GET", "/admin/dead/selection", query=_FILTERS, errors=_BAD_FILTER)
async def select(request: AdminRequest, index: LetterIndex, replays: Replays) -> LetterSelection:
    """Every dead letter that matches, in brief and oldest first, to replay or drop them."""
    wanted, doubts = _filter(request, _FILTERS)
    listing, under_way, now = await index.listing(), await replays.by_letter(), time.time()
    letters = [
        LetterBrief(row.id, row.tool, row.in_doubt_from < now, under_way.get(row.id))
        for row in reversed(listing.rows)
        if (row.in_doubt_from < now) in doubts and wanted.matches(row)
    ]
    return LetterSelection(letters, listing.unread, listing.unreadable or UNSET)


@Route("GET", "/admin/dead/{id}", errors=_MISSING | ARGUMENTS_GONE | SHARED_TAIL)
async def show(
    request: AdminRequest, finished: FinishedCalls, index: LetterIndex, replays: Replays
) -> LetterDetail:
    """One dead letter, with its arguments. Its id's last 8 digits will do."""
    letter = await _find(request, index)
    arguments = (await finished.params_of(letter, time.time() + 5))["arguments"]
    row = await index.row_of(letter, place_of(letter))
    summary = msgspec.structs.asdict(_summary(row, letter, await replays.by_letter(row.id)))
    return LetterDetail(**summary, arguments=masking.masked(arguments, letter.call.sensitive))


@Route("GET", "/admin/dead/{id}/replay", errors=_MISSING | SHARED_TAIL)
async def show_replay(request: AdminRequest, index: LetterIndex, replays: Replays) -> ReplayStatus:
    """The replay of a dead letter that is under way, if any."""
    call_id = (await _find(request, index)).call.id
    return ReplayStatus((await replays.by_letter(call_id)).get(call_id))


@Route(
    "DELETE", "/admin/dead/{id}", action="drop", errors=_MISSING | {409: "Its replay has started."}
)
async def drop(request: AdminRequest, index: LetterIndex, replayer: Replayer) -> Dropped:
    """Delete a dead letter, and stop a replay of it that waits."""
    letter = await _find(request, index)
    try:
        return Dropped(letter.call.id, await replayer.drop(letter) or UNSET)
    except ConflictError as conflict:
        raise HTTPException(409, str(conflict)) from None


@Route(
    "POST",
    "/admin/dead/{id}/replay",
    action="replay",
    answer=ToolResult,
    query={"force": parameter("Also if it may have taken effect.", bool)},
    errors=_MISSING | ARGUMENTS_GONE | {409: "It may have taken effect, or its tool is gone."},
)
async def replay(request: AdminRequest, index: LetterIndex, replayer: Replayer) -> object:
    """Send a dead letter's call again, as its first caller, and wait for the result."""
    letter = await _find(request, index)
    try:
        reply = await replayer.replay(letter, request.who.name, request.flag("force"))
    except ConflictError as conflict:
        raise HTTPException(409, str(conflict)) from None
    result = modern_result(reply)
    if error := result["_meta"][CALL_META].get("error"):
        request.result.message = f"The new call ended in an error: {error['kind']}."
    return result


def _filter(request: AdminRequest, known: dict[str, Any]) -> tuple[LetterFilter, set[bool]]:
    """The filter, and the values of `needs_force` that are wanted."""
    query, doubt = request.filters(known), request.choice("needs_force", ("true", "false"))
    wanted = LetterFilter(
        tool=query.get("tool", ""),
        caller=query.get("caller", ""),
        kind=request.choice("kind", _KINDS),
        since=request.moment("since", -math.inf),
        until=request.moment("until", math.inf),
        keywords=request.keywords,
    )
    return wanted, {doubt == "true"} if doubt else {True, False}


def _commonest(names: Iterable[str]) -> list[str]:
    return sorted(name for name, _ in Counter(names).most_common(_MOST_NAMES))


def _summary(row: Row, letter: DeadLetter, under_way: dict[str, Replay]) -> LetterSummary:
    return LetterSummary(
        id=row.id,
        tool=row.tool,
        needs_force=row.in_doubt_from < time.time(),
        replay=under_way.get(row.id),
        caller=row.caller,
        ended=timestamp(row.ended),
        kind=row.kind,
        message=row.message,
        excerpt=row.excerpt,
        trace_id=tracing.trace_id(letter.call.trace),
        attempts=[attempt_view(each) for each in letter.outcome.attempts],
    )


async def _find(request: AdminRequest, index: LetterIndex) -> DeadLetter:
    if letter := await index.find(await request.call_id(lambda _: index.letters.ids())):
        request.result.tool = letter.call.tool
        return letter
    raise HTTPException(404, "There is no such dead letter. See the others: `toolbus dead list`.")
