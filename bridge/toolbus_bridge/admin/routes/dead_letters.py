"""`/admin/dead`."""

import math
import re
import time
from collections import Counter
from collections.abc import Iterable
from itertools import product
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
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.mcp.revisions import modern_result
from toolbus_bridge.model.replies import Answer
from toolbus_bridge.model.results import timestamp
from toolbus_bridge.operations.diagnosis.call_views import CallSummary
from toolbus_bridge.operations.diagnosis.finished import FinishedCalls
from toolbus_bridge.operations.diagnosis.inner_calls import InnerCallFinder, Run
from toolbus_bridge.operations.letters.index import LetterIndex
from toolbus_bridge.operations.letters.replayer import ConflictError, Replayer
from toolbus_bridge.operations.letters.replays import Replay, Replays, ReplayState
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
    "tool_gone": parameter("Only those whose tool is gone, or only the others.", bool),
}
_PAGED = _FILTERS | {"limit": LIMIT, "cursor": parameter("The `cursor` of an earlier answer.")}


class LetterBrief(Struct):
    """`needs_force` says that a replay could repeat an effect. `replay` is one under way.

    With `tool_gone` the catalog no longer has its tool, so it cannot be replayed.
    """

    id: str
    tool: str
    needs_force: bool
    tool_gone: bool
    replay: Replay | None


class LetterSummary(LetterBrief):
    """`excerpt` has the masked arguments, shortened. It is null if they are gone or very large.

    A write that was `cancelled` while it ran has the `kind` `outcome_unknown`. One that is
    `half_done` failed after some of its inner calls took effect, or may have.
    """

    caller: str
    ended: str
    kind: Kind
    cancelled: bool
    half_done: bool
    message: str
    excerpt: str | None
    trace_id: str | None
    attempts: list[AttemptView]


class LetterDetail(LetterSummary):
    """Its arguments are masked. `inner_calls` and `warnings` are as for a call."""

    arguments: dict[str, Any]
    doubt: str | None
    """Why it `needs_force`."""
    inner_calls: list[CallSummary]
    warnings: list[str]


class LetterCount(Struct):
    total: int


class LetterList(LetterCount):
    """`safe`, `in_doubt` and `tool_gone` divide up all that match the filters.

    They ignore `needs_force` and `tool_gone`. A letter in doubt counts as that, tool or no tool.
    `unread` letters are in `total`, and nowhere else yet: ask again. `cursor` leads to older ones.
    `pushed_out` says how many letters of each tool have been deleted to make room.
    """

    dead_letters: list[LetterSummary]
    matching: int
    safe: int
    in_doubt: int
    tool_gone: int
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
async def list_letters(
    request: AdminRequest, index: LetterIndex, replays: Replays, catalog: LocalCatalog
) -> LetterList:
    """The calls that have failed for good, newest first."""
    wanted, groups = _filter(request, _PAGED)
    limit, cursor = request.count("limit", 100, 1000), request.query_params.get("cursor", "")
    if not re.fullmatch(r"[0-9a-f]*", cursor):
        raise HTTPException(400, "cursor must be the `cursor` of an earlier answer.")
    listing, now = await index.listing(), time.time()
    rows = list(filter(wanted.matches, listing.rows))
    gone = _gone_tools(rows, catalog)
    counts = Counter((row.in_doubt_from < now, row.tool in gone) for row in rows)
    rows = [row for row in rows if (row.in_doubt_from < now, row.tool in gone) in groups]
    rest = [row for row in rows if row.id < cursor] if cursor else rows
    page, under_way = rest[:limit], await replays.by_letter()

    async def summary(row: Row) -> LetterSummary | None:
        letter = await index.letters.at(row.place)
        return _summary(row, letter, under_way, gone) if letter else None

    return LetterList(
        total=len(listing.rows) + listing.unread + len(listing.unreadable),
        dead_letters=list(filter(None, await in_batches(summary, page))),
        matching=len(rows),
        safe=counts[False, False],
        in_doubt=counts[True, False] + counts[True, True],
        tool_gone=counts[False, True],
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
async def select(
    request: AdminRequest, index: LetterIndex, replays: Replays, catalog: LocalCatalog
) -> LetterSelection:
    """Every dead letter that matches, in brief and oldest first, to replay or drop them."""
    wanted, groups = _filter(request, _FILTERS)
    listing, under_way, now = await index.listing(), await replays.by_letter(), time.time()
    gone = _gone_tools(listing.rows, catalog)
    letters = [
        LetterBrief(
            row.id, row.tool, row.in_doubt_from < now, row.tool in gone, under_way.get(row.id)
        )
        for row in reversed(listing.rows)
        if (row.in_doubt_from < now, row.tool in gone) in groups and wanted.matches(row)
    ]
    return LetterSelection(letters, listing.unread, listing.unreadable or UNSET)


@Route("GET", "/admin/dead/{id}", errors=_MISSING | ARGUMENTS_GONE | SHARED_TAIL)
async def show(
    request: AdminRequest,
    finished: FinishedCalls,
    index: LetterIndex,
    replays: Replays,
    catalog: LocalCatalog,
    inner: InnerCallFinder,
) -> LetterDetail:
    """One dead letter, with its arguments. Its id's last 8 digits will do."""
    letter = await _find(request, index)
    arguments = (await finished.params_of(letter, time.time() + 5))["arguments"]
    row = await index.row_of(letter, place_of(letter))
    under_way, gone = await replays.by_letter(row.id), _gone_tools([row], catalog)
    summary = msgspec.structs.asdict(_summary(row, letter, under_way, gone))
    steps = await inner.of(Run(row.id, row.caller, row.ended, letter.call.replay_of))
    return LetterDetail(
        **summary,
        arguments=masking.masked(arguments, letter.call.sensitive),
        doubt=await finished.doubt(letter),
        inner_calls=steps.calls,
        warnings=steps.warnings,
    )


@Route("GET", "/admin/dead/{id}/replay", errors=_MISSING | SHARED_TAIL)
async def show_replay(request: AdminRequest, index: LetterIndex, replays: Replays) -> ReplayStatus:
    """The replay of a dead letter that is under way, if any."""
    call_id = (await _find(request, index)).call.id
    return ReplayStatus((await replays.by_letter(call_id)).get(call_id))


@Route(
    "DELETE",
    "/admin/dead/{id}",
    action="drop",
    errors=_MISSING | {409: "Its replay cannot be stopped."},
)
async def drop(request: AdminRequest, index: LetterIndex, replayer: Replayer) -> Dropped:
    """Delete a dead letter, and stop a replay of it that waits."""
    letter = await _find(request, index)
    try:
        met = await replayer.drop(letter)
    except ConflictError as conflict:
        raise HTTPException(409, str(conflict)) from None
    if met and met.state is not ReplayState.STOPPED:
        request.result.message = f"It came too late to stop the replay, call {met.call}."
    return Dropped(letter.call.id, met or UNSET)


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
    if isinstance(reply, Answer) and (kind := _error_kind(reply)):
        # Only the kind goes on record, since nobody has masked what the tool said.
        request.result.message = f"The new call ended in an error: {kind}."
    return modern_result(reply)


def _error_kind(answer: Answer) -> str | None:
    if answer.json is None:
        return answer.outcome.failure.kind
    return "tool_error" if answer.outcome.is_error else None


def _filter(
    request: AdminRequest, known: dict[str, Any]
) -> tuple[LetterFilter, set[tuple[bool, bool]]]:
    """The filter, and the pairs of `needs_force` and `tool_gone` that are wanted."""
    query = request.filters(known)
    wanted = LetterFilter(
        tool=query.get("tool", ""),
        caller=query.get("caller", ""),
        kind=request.choice("kind", _KINDS),
        since=request.moment("since", -math.inf),
        until=request.moment("until", math.inf),
        keywords=request.keywords,
    )
    return wanted, set(product(_either(request, "needs_force"), _either(request, "tool_gone")))


def _either(request: AdminRequest, name: str) -> set[bool]:
    given = request.choice(name, ("true", "false"))
    return {given == "true"} if given else {True, False}


def _gone_tools(rows: list[Row], catalog: LocalCatalog) -> set[str]:
    return {tool for tool in {row.tool for row in rows} if not catalog.known_as(tool)}


def _commonest(names: Iterable[str]) -> list[str]:
    return sorted(name for name, _ in Counter(names).most_common(_MOST_NAMES))


def _summary(
    row: Row, letter: DeadLetter, under_way: dict[str, Replay], gone: set[str]
) -> LetterSummary:
    return LetterSummary(
        id=row.id,
        tool=row.tool,
        needs_force=row.in_doubt_from < time.time(),
        tool_gone=row.tool in gone,
        replay=under_way.get(row.id),
        caller=row.caller,
        ended=timestamp(row.ended),
        kind=row.kind,
        cancelled=row.cancelled,
        half_done=row.half_done,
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
