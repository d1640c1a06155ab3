"""An outcome, as the MCP result that the caller gets. A tool's own JSON passes through unparsed."""

import math
import time
from datetime import UTC, datetime
from enum import Enum
from typing import Any

import msgspec
from mcp import MCPError
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, SERVER_INFO_META_KEY, URL_ELICITATION_REQUIRED

from toolbus import __version__
from toolbus.model.envelopes import TOOLS_CALL, Call, Outcome
from toolbus.model.errors import Kind
from toolbus.telemetry import tracing
from toolbus_bridge.calls import affinity
from toolbus_bridge.calls.tracking.followers import Answer
from toolbus_bridge.model import retirement

RESOURCE_NOT_FOUND = -32002
"""Before 2026-07-28."""
_RETIRED_CODES = (RESOURCE_NOT_FOUND, URL_ELICITATION_REQUIRED)
"""2026-07-28 forbids sending these."""
CALL_META = "toolbus/call"
SERVER_META = {SERVER_INFO_META_KEY: {"name": "toolbus", "version": __version__}}

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_NEXT_STEP = {
    Kind.VALIDATION: "correct the call and send it again",
    Kind.PERMISSION: "do not repeat it without new permission",
    Kind.NOT_FOUND: "check what you asked for",
    Kind.FAILED: "try another way, or tell the user",
    Kind.CANCELLED: "call it again if you still need it",
}


class Repeat(Enum):
    """How a request came to get the outcome of an earlier one."""

    BY_KEY = "key"
    BY_ARGUMENTS = "arguments"


def render(
    call: Call, answer: Answer, is_modern: bool, wraps: bool, repeat: Repeat | None = None
) -> dict[str, Any]:
    """The result, with some values still as raw JSON. Raises a mounted server's own error."""
    outcome, ours = answer.outcome, identify(call)
    ours |= {"served_by": outcome.tool, "version": outcome.version}
    ours["attempts"] = len(outcome.attempts)
    if cost := sum(attempt.cost for attempt in outcome.attempts):
        ours["cost"] = cost
    if repeat:
        ours["repeat"] = True
    if answer.state_lost:
        ours["state_lost"] = True
    last = [affinity.notice(outcome)] if answer.state_lost else []
    # A caller that sent a key knows what it does, but a model never sees `_meta`.
    last += [_repeat_notice(call, outcome)] if repeat is Repeat.BY_ARGUMENTS else []
    result: dict[str, Any]
    if answer.json is None:
        failure = outcome.failure
        wait = {} if failure.retry_after is None else {"retry_after": round(failure.retry_after, 3)}
        ours["error"] = {"kind": failure.kind.value, **wait}
        if call.method != TOOLS_CALL:
            code = INVALID_PARAMS if failure.kind is Kind.PERMISSION else INTERNAL_ERROR
            raise MCPError(code, sentence(outcome), {CALL_META: ours})
        content = [{"type": "text", "text": sentence(outcome)}, *_blocks(last)]
        result = {"content": content, "isError": True}
    elif outcome.is_rpc_error:
        error = msgspec.json.decode(answer.json)
        if (code := error["code"]) in _RETIRED_CODES and is_modern:
            is_missing = code == RESOURCE_NOT_FOUND and call.method.startswith("resources/")
            code = INVALID_PARAMS if is_missing else INTERNAL_ERROR
        raise MCPError(code, error["message"], error.get("data"))
    elif call.method == TOOLS_CALL:
        notices = _notices(call, outcome, ours) + last
        result = _tool_result(answer.json, notices, is_modern, wraps)
    else:
        result = _library_result(call.method, answer.json, is_modern)
    # A server cannot know that roles decide who gets its answer, so no cache may share it.
    if "cacheScope" in result:
        result["cacheScope"] = "private"
    theirs: Any = result.get("_meta")
    meta: dict[str, Any] = _fields(theirs) if _starts(theirs, b"{") else {}
    meta.pop(SERVER_INFO_META_KEY, None)
    result["_meta"] = meta | {CALL_META: ours}
    if is_modern:
        result["_meta"] |= SERVER_META
        result.setdefault("resultType", "complete")
    return result


def _notices(call: Call, outcome: Outcome, ours: dict[str, Any]) -> list[str]:
    """What the model should know beside the tool's answer. Adds the same to `ours`."""
    notices, link = [], call.links[0]
    if outcome.failures:
        first = outcome.failures[0]
        notices.append(f"This result is from {outcome.tool}: {first.tool} {first.reason}.")
    if link.policy.is_retiring and link.tool == call.tool:
        notices.append(retirement.notice(f"{link.tool} {link.version}", link.policy))
        ours["retirement"] = retirement.facts(link.policy)
    return notices


def _repeat_notice(call: Call, outcome: Outcome) -> str:
    ran = "it ran once" if outcome.answer else "this request did not start it again"
    seconds = max(1, round(time.time() - call.accepted))
    return f"This is the result of the same call sent {seconds} s ago, and {ran}."


def _blocks(notices: list[str]) -> list[dict[str, str]]:
    return [{"type": "text", "text": f"[toolbus] {each}"} for each in notices]


def _tool_result(json: bytes, notices: list[str], is_modern: bool, wraps: bool) -> dict[str, Any]:
    result: dict[str, Any] = _fields(json)
    content = result["content"] if _starts(result.get("content"), b"[") else msgspec.Raw(b"[]")
    result["content"] = content
    if notices:
        result["content"] = [*_items(content), *_blocks(notices)]
    if not is_modern:
        result.pop("resultType", None)
        structured = result.get("structuredContent")
        if structured is not None and (wraps or not _starts(structured, b"{n")):
            result["structuredContent"] = {"result": structured}
    return result


def _library_result(method: str, json: bytes, is_modern: bool) -> dict[str, Any]:
    result: dict[str, Any] = _fields(json)
    if not is_modern:
        newer = ("resultType", "ttlMs", "cacheScope")
        return {key: value for key, value in result.items() if key not in newer}
    return ({"ttlMs": 0, "cacheScope": "private"} if method == "resources/read" else {}) | result


def _starts(json: Any, characters: bytes) -> bool:
    return json is not None and memoryview(json)[0] in characters


def identify(call: Call) -> dict[str, Any]:
    trace_id = tracing.trace_id(call.trace) if call.trace else None
    return {"id": call.id} | ({"trace_id": trace_id} if trace_id else {})


def sentence(outcome: Outcome) -> str:
    """What happened, whether it took effect, and what to do next."""
    failure = outcome.failure
    what = ", and its fallback ".join(f"{each.tool} {each.reason}" for each in outcome.failures)
    if failure.kind is Kind.STILL_RUNNING:
        return f"{what}; send the same call again, with the same arguments, to go on waiting."
    if not failure.safe:
        return f"{what}; it may have taken effect, so check that before you call it again."
    when = "later" if failure.retry_after is None else f"in {math.ceil(failure.retry_after)} s"
    did_not_run = outcome.never_ran or failure.kind is Kind.VALIDATION
    effect = "it did not run" if did_not_run else "a repeat would do no harm"
    advice = failure.advice or _NEXT_STEP.get(failure.kind, f"try again {when}")
    return f"{what}; {effect}; {advice}."


def timestamp(seconds: float) -> str:
    text = datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")


def plain(result: dict[str, Any]) -> Any:
    """The same, without raw JSON in it."""
    return msgspec.json.decode(msgspec.json.encode(result))
