"""`/admin/dead`."""

import time
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType, field
from starlette.exceptions import HTTPException

from toolbus.config.config_file import ANONYMOUS
from toolbus.model.envelopes import TOOLS_CALL
from toolbus.model.errors import Kind
from toolbus.stores.dead_letters import DeadLetter
from toolbus.telemetry import masking, tracing
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.admin.routes.audit import AttemptView, attempt_view
from toolbus_bridge.admin.routing import (
    ARGUMENTS_GONE,
    BAD_LIMIT,
    LIMIT,
    SHARED_TAIL,
    AdminRequest,
    Route,
    parameter,
)
from toolbus_bridge.calls.path import CallPath
from toolbus_bridge.mcp.revisions import modern_result
from toolbus_bridge.model import results
from toolbus_bridge.model.client import Client
from toolbus_bridge.model.replies import Answer, Task
from toolbus_bridge.model.request import KEY, Request
from toolbus_bridge.model.results import timestamp
from toolbus_bridge.operations.diagnosis.finished import FinishedCalls

_MISSING = {404: "There is no such dead letter."}


class LetterSummary(Struct):
    """`needs_force` says that a replay could repeat an effect."""

    id: str
    tool: str
    caller: str
    ended: str
    kind: Kind
    message: str
    needs_force: bool
    trace_id: str | None
    attempts: list[AttemptView]


class LetterDetail(LetterSummary):
    """Its arguments are masked."""

    arguments: dict[str, Any]


class LetterList(Struct):
    """`pushed_out` says how many letters of each tool have been deleted to make room."""

    dead_letters: list[LetterSummary]
    unreadable: list[str] | UnsetType = UNSET
    pushed_out: dict[str, int] | UnsetType = UNSET


class Dropped(Struct):
    dropped: str


class ToolResult(Struct, rename="camel"):
    """An MCP tool result. `_meta["toolbus/call"]` describes the new call."""

    # This only describes the answer: a tool's result is passed on whole, with any further fields.
    content: list[dict[str, Any]]
    meta: dict[str, Any] = field(name="_meta")
    result_type: str
    is_error: bool | UnsetType = UNSET
    structured_content: Any = UNSET


@Route("GET", "/admin/dead", query={"limit": LIMIT}, errors=BAD_LIMIT)
async def list_letters(request: AdminRequest, finished: FinishedCalls) -> LetterList:
    """The calls that have failed for good, newest first."""
    letters, unreadable = await finished.letters.newest(request.count("limit", 100, 1000))
    summaries = [await _summary(finished, each) for each in letters]
    return LetterList(summaries, unreadable or UNSET, await finished.letters.pushed_out() or UNSET)


@Route("GET", "/admin/dead/{id}", errors=_MISSING | ARGUMENTS_GONE | SHARED_TAIL)
async def show(request: AdminRequest, finished: FinishedCalls) -> LetterDetail:
    """One dead letter, with its arguments. Its id's last 8 digits will do."""
    letter = await _find(request, finished)
    arguments = (await finished.params_of(letter, time.time() + 5))["arguments"]
    summary = msgspec.structs.asdict(await _summary(finished, letter))
    return LetterDetail(**summary, arguments=masking.masked(arguments, letter.call.sensitive))


@Route("DELETE", "/admin/dead/{id}", action="drop", errors=_MISSING)
async def drop(request: AdminRequest, finished: FinishedCalls) -> Dropped:
    """Delete a dead letter."""
    await finished.letters.drop(letter := await _find(request, finished))
    return Dropped(letter.call.id)


@Route(
    "POST",
    "/admin/dead/{id}/replay",
    action="replay",
    answer=ToolResult,
    query={"force": parameter("Also if it may have taken effect.", bool)},
    errors=_MISSING | ARGUMENTS_GONE | {409: "It may have taken effect, or its tool is gone."},
)
async def replay(
    request: AdminRequest, finished: FinishedCalls, gate: Gate, path: CallPath
) -> object:
    """Send a dead letter's call again, as its first caller, and wait for the result."""
    letter, letters, rules = await _find(request, finished), finished.letters, gate.rules
    call, doubt = letter.call, await finished.doubt(letter)
    if doubt and not request.flag("force"):
        raise HTTPException(409, f"{doubt} Check that it did not, then replay it with --force.")
    params = await finished.params_of(letter, time.time() + 5) | {"name": call.tool}
    params["_meta"].pop("toolbus/deadline-seconds", None)
    if not letter.outcome.never_ran:
        # `ctx.idempotency_key` stays the same, so a service that was given it knows the repeat.
        params["_meta"].setdefault(KEY, call.id)
    # It is a new call of the first caller's, under today's rules, and needs a new approval.
    who = rules.anonymous if call.caller == ANONYMOUS else rules.caller(call.caller, call.roles)
    again = Request(call.id, TOOLS_CALL, params, Client(who, is_stand_in=True))
    # The doubt travels with the call, so whichever process writes its letter also writes that.
    again.doubted = (call.doubted or call.id) if doubt else ""
    again.replay_of, again.replayed_by = call.id, request.who.name
    # Under this key, two operators who replay at once run the tool once.
    ours = f"toolbus/replay/{call.id}"
    # The caller's own key is free again if nothing ran, and the caller may have used it since.
    key = (again.key if letter.outcome.never_ran else None) or ours
    reply = await path.call_tool(again, key)
    assert not isinstance(reply, Task)  # Its channel takes none.
    result = modern_result(reply)
    replayed = result["_meta"][results.CALL_META]
    if error := replayed.get("error"):
        request.result.message = f"The new call ended in an error: {error['kind']}."
    if "error" not in replayed or await letters.get(replayed["id"]):
        await letters.drop(letter)
        if key == ours and isinstance(reply, Answer):
            path.delivered.drop(reply)  # Only the letter led to this key.
    return result


async def _summary(finished: FinishedCalls, letter: DeadLetter) -> LetterSummary:
    call, outcome = letter.call, letter.outcome
    message, doubt = results.sentence(outcome), await finished.doubt(letter)
    if call.doubted and outcome.failure.safe:
        # The usual sentence would say that a repeat does no harm.
        message = f"{outcome.failure.tool} {outcome.failure.reason}. {doubt}"
    return LetterSummary(
        id=call.id,
        tool=call.tool,
        caller=call.caller,
        ended=timestamp(outcome.ended),
        kind=outcome.failure.kind,
        message=message,
        needs_force=bool(doubt),
        trace_id=tracing.trace_id(call.trace),
        attempts=[attempt_view(each) for each in outcome.attempts],
    )


async def _find(request: AdminRequest, finished: FinishedCalls) -> DeadLetter:
    letters = finished.letters
    if letter := await letters.get(await request.call_id(lambda _: letters.ids())):
        request.result.tool = letter.call.tool
        return letter
    raise HTTPException(404, "There is no such dead letter. See `toolbus dead list`.")
