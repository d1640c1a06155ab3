"""`/admin/dead`."""

import time
from typing import Any

import msgspec
from mcp_types.version import LATEST_MODERN_VERSION
from starlette.exceptions import HTTPException

from toolbus.config.config_file import ANONYMOUS
from toolbus.model.envelopes import TOOLS_CALL
from toolbus.stores.dead_letters import DeadLetter
from toolbus.telemetry import tracing
from toolbus.text import masking
from toolbus_bridge.admin import answers
from toolbus_bridge.admin.routing import LIMIT, SHARED_TAIL, AdminRequest, Route, parameter
from toolbus_bridge.mcp import results
from toolbus_bridge.model.client import Client
from toolbus_bridge.model.request import KEY, Request


async def list_letters(asked: AdminRequest) -> object:
    """The calls that have failed for good, newest first."""
    limit = asked.count("limit", 100, 1000)
    letters, unreadable = await asked.bridge.bus.dead_letters.newest(limit)
    listed = {"dead_letters": [await _summary(asked, letter) for letter in letters]}
    return listed | ({"unreadable": unreadable} if unreadable else {})


async def show(asked: AdminRequest) -> object:
    """One dead letter, with its arguments. Its id's last 8 digits will do."""
    letter = await _find(asked)
    arguments = (await _params(asked, letter))["arguments"]
    masked = masking.masked(arguments, letter.call.sensitive)
    return await _summary(asked, letter) | {"arguments": masked}


async def drop(asked: AdminRequest) -> object:
    """Delete a dead letter."""
    await asked.bridge.bus.dead_letters.drop(letter := await _find(asked))
    return {"dropped": letter.call.id}


async def replay(asked: AdminRequest) -> object:
    """Send a dead letter's call again, as its first caller, and wait for the result."""
    letter, letters, rules = await _find(asked), asked.bridge.bus.dead_letters, asked.bridge.rules
    call, doubt = letter.call, await _doubt(asked, letter)
    if doubt and not asked.flag("force"):
        raise HTTPException(409, f"{doubt} Check that it did not, then replay it with --force.")
    params = await _params(asked, letter) | {"name": call.tool}
    params["_meta"].pop("toolbus/deadline-seconds", None)
    if not letter.outcome.never_ran:
        # `ctx.idempotency_key` stays the same, so a service that was given it knows the repeat.
        params["_meta"].setdefault(KEY, call.id)
    # It is a new call of the first caller's, under today's rules, and needs a new approval.
    who = rules.anonymous if call.caller == ANONYMOUS else rules.caller(call.caller, call.roles)
    client = Client(LATEST_MODERN_VERSION, who, is_stand_in=True)
    request = Request(call.id, TOOLS_CALL, params, client)
    # The doubt travels with the call, so whichever process writes its letter also writes that.
    request.doubted = (call.doubted or call.id) if doubt else ""
    # Under this key, two operators who replay at once run the tool once.
    key = f"toolbus/replay/{call.id}"
    # The caller's own key is free again if nothing ran, and the caller may have used it since.
    key = (request.key if letter.outcome.never_ran else None) or key
    result = await asked.bridge.dispatcher.call_tool(request, key)
    replayed = result["_meta"][results.CALL_META]
    if "error" not in replayed or await letters.get(replayed["id"]):
        await letters.drop(letter)
    return result


async def _doubt(asked: AdminRequest, letter: DeadLetter) -> str | None:
    bus = asked.bridge.bus
    return letter.doubt(await bus.ledger.generation(), bus.keys.kept_until(letter.call))


async def _summary(asked: AdminRequest, letter: DeadLetter) -> dict[str, Any]:
    call, outcome = letter.call, letter.outcome
    message, doubt = results.sentence(outcome), await _doubt(asked, letter)
    if call.doubted and outcome.failure.safe:
        # The usual sentence would say that a repeat does no harm.
        message = f"{outcome.failure.tool} {outcome.failure.reason}. {doubt}"
    return {
        "id": call.id,
        "tool": call.tool,
        "caller": call.caller,
        "ended": results.timestamp(outcome.ended),
        "kind": outcome.failure.kind,
        "message": message,
        "needs_force": bool(doubt),
        "trace_id": tracing.trace_id(call.trace),
        "attempts": [
            msgspec.structs.asdict(each) | {"started": results.timestamp(each.started)}
            for each in outcome.attempts
        ],
    }


async def _find(asked: AdminRequest) -> DeadLetter:
    letters = asked.bridge.bus.dead_letters
    if letter := await letters.get(await asked.call_id(lambda _: letters.ids())):
        return letter
    raise HTTPException(404, "There is no such dead letter. See `toolbus dead list`.")


async def _params(asked: AdminRequest, letter: DeadLetter) -> Any:
    json = await asked.bridge.bus.payloads.unpack(letter.call.params, time.time() + 5)
    return msgspec.json.decode(json)


_MISSING = {404: "There is no such dead letter."}
_GONE = {410: "The broker no longer has its arguments."}
ROUTES = [
    Route(
        "GET",
        "/admin/dead",
        list_letters,
        answer=answers.DeadLetters,
        query={"limit": LIMIT},
        errors={400: "The limit is out of range."},
    ),
    Route(
        "GET",
        "/admin/dead/{id}",
        show,
        answer=answers.DeadLetterWithArguments,
        errors=_MISSING | _GONE | SHARED_TAIL,
    ),
    Route(
        "DELETE", "/admin/dead/{id}", drop, action="drop", answer=answers.Dropped, errors=_MISSING
    ),
    Route(
        "POST",
        "/admin/dead/{id}/replay",
        replay,
        action="replay",
        answer=answers.ToolResult,
        query={"force": parameter("Also if it may have taken effect.", bool)},
        errors=_MISSING | _GONE | {409: "It may have taken effect, or its tool is gone."},
    ),
]
