"""An outcome, as the MCP result that the caller gets. A tool's own JSON passes through unparsed."""

import math
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec
from mcp import MCPError
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, SERVER_INFO_META_KEY

from toolbus.model.batches import cause_for_batch
from toolbus.model.envelopes import TOOLS_CALL, Call
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Outcome
from toolbus.telemetry import tracing
from toolbus_bridge.model import remedies, retirement
from toolbus_bridge.model.replies import Answer, InputNeeded, Repeat

CALL_META = "toolbus/call"

_fields: Callable[[bytes], dict[str, Any]] = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_NEXT_STEP = {
    Kind.VALIDATION: "correct the call and send it again",
    Kind.PERMISSION: "do not repeat it without new permission",
    Kind.NOT_FOUND: "check what you asked for",
    Kind.FAILED: "try another way, or tell the user",
    Kind.CANCELLED: "call it again if you still need it",
}


def render(reply: Answer | InputNeeded) -> dict[str, Any]:
    """The result, with some values still as raw JSON. Raises its `rpc_error`.

    It has the fields that the tool gave. `mcp/revisions.py` then fits it to its client.
    """
    if isinstance(reply, InputNeeded):
        asking = {"inputRequests": reply.requests, "requestState": reply.state}
        return {
            "resultType": "input_required",
            **asking,
            "_meta": {CALL_META: identify(reply.call)},
        }
    if error := rpc_error(reply):
        raise error
    call, outcome, ours = reply.call, reply.outcome, _call_meta(reply)
    last = [_state_lost_notice(outcome)] if reply.state_lost else []
    # A caller that sent a key knows what it does, but a model never sees `_meta`.
    last += [_repeat_notice(call, outcome)] if reply.repeat is Repeat.BY_ARGUMENTS else []
    result: dict[str, Any]
    if reply.json is None:
        content = [{"type": "text", "text": sentence(outcome, reply.link)}, *_blocks(last)]
        result = {"content": content, "isError": True}
    elif call.method == TOOLS_CALL:
        json = reply.cut.json if reply.cut else reply.json
        result = _tool_result(json, _notices(call, outcome, ours) + last)
    else:
        result = _fields(reply.json)
    # A server cannot know that roles decide who gets its answer, so no cache may share it.
    if "cacheScope" in result:
        result["cacheScope"] = "private"
    meta: dict[str, Any] = {}
    if starts_with(result.get("_meta"), b"{"):
        meta = _fields(result["_meta"])
        meta.pop(SERVER_INFO_META_KEY, None)
    meta[CALL_META], result["_meta"] = ours, meta
    return result


def rpc_error(answer: Answer) -> MCPError | None:
    """Set if the answer is no result: a server's own error, or the failure of a library."""
    if answer.json is not None and answer.outcome.is_rpc_error:
        error = msgspec.json.decode(answer.cut.json if answer.cut else answer.json)
        data = error.get("data")
        if answer.in_batch:  # Nothing else tells a server's error from one of the bridge's own.
            data = {CALL_META: _call_meta(answer), "data": data}
        return MCPError(error["code"], error["message"], data)
    if answer.json is None and answer.call.method != TOOLS_CALL:
        code = INVALID_PARAMS if answer.outcome.failure.kind is Kind.PERMISSION else INTERNAL_ERROR
        return MCPError(
            code, sentence(answer.outcome, answer.link), {CALL_META: _call_meta(answer)}
        )
    return None


def _call_meta(answer: Answer) -> dict[str, Any]:
    outcome, ours = answer.outcome, identify(answer.call)
    ours["served_by"], ours["version"] = outcome.tool, outcome.version
    ours["attempts"] = len(outcome.attempts)
    if cost := outcome.cost:
        ours["cost"] = cost
    if answer.balance:
        ours["budget"] = answer.balance._asdict()
    if answer.repeat:
        ours["repeat"] = True
    if outcome.cache_age is not None:
        ours |= {"cached": True, "age": round(outcome.cache_age, 3)}
    if outcome.had_effects:
        ours["had_effects"] = True
    if answer.state_lost:
        ours["state_lost"] = True
    if answer.cut and answer.cut.facts:
        ours["cut"] = answer.cut.facts
    if answer.in_batch:
        ours["run_seconds"] = round(sum(attempt.seconds for attempt in outcome.attempts), 3)
        ours["safe"] = _is_safe_to_repeat(answer)
    if answer.json is None:
        failure = outcome.failure
        wait = {} if failure.retry_after is None else {"retry_after": round(failure.retry_after, 3)}
        ours["error"] = {"kind": failure.kind.value, **wait}
        if answer.in_batch:
            cause = cause_for_batch(answer.call, outcome) or None
            ours["error"] |= {"never_ran": outcome.never_ran, "cause": cause}
        if lack := failure.lack:
            link = {"link": answer.link} if answer.link else {}
            ours["credential"] = {"name": lack.need.name, "way": lack.need.way.value, **link}
        if answer.call.approval:
            ours["approval"] = answer.call.approval
    return ours


def _is_safe_to_repeat(answer: Answer) -> bool:
    """A tool's own error does not say what the tool had done by then."""
    if answer.json is None:
        return answer.outcome.failure.safe
    return answer.outcome.never_ran or not answer.call.has_effects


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


def _state_lost_notice(outcome: Outcome) -> str:
    return (
        f"The server behind {outcome.tool} was restarted before this call, "
        "so any state that it kept for you is gone."
    )


def _repeat_notice(call: Call, outcome: Outcome) -> str:
    ran = "it ran once" if outcome.answer else "this request did not start it again"
    seconds = max(1, round(time.time() - call.accepted))
    return f"This is the result of the same call sent {seconds} s ago, and {ran}."


def _blocks(notices: list[str]) -> list[dict[str, str]]:
    return [{"type": "text", "text": f"[toolbus] {each}"} for each in notices]


def _tool_result(json: bytes, notices: list[str]) -> dict[str, Any]:
    result: dict[str, Any] = _fields(json)
    if not starts_with(result.get("content"), b"["):
        result["content"] = msgspec.Raw(b"[]")
    if notices:
        result["content"] = [*_items(result["content"]), *_blocks(notices)]
    return result


def starts_with(json: Any, characters: bytes) -> bool:
    """Whether raw JSON starts with one of these characters, which tells its type."""
    return json is not None and memoryview(json)[0] in characters


def identify(call: Call) -> dict[str, Any]:
    trace_id = tracing.trace_id(call.trace) if call.trace else None
    return {"id": call.id, "trace_id": trace_id} if trace_id else {"id": call.id}


def what_happened(outcome: Outcome) -> str:
    if outcome.reworded is not None:
        return outcome.reworded.removesuffix(f"; {_what_follows(outcome)}.")
    return ", and its fallback ".join(f"{each.tool} {each.reason}" for each in outcome.failures)


def sentence(outcome: Outcome, link: str | None = None) -> str:
    """What happened, whether it took effect, and what to do next."""
    if outcome.reworded is None:
        return f"{what_happened(outcome)}; {_what_follows(outcome, link)}."
    if lack := outcome.failure.lack:  # The hook has seen the sentence without a link.
        return outcome.reworded.replace(remedies.advice(lack), remedies.advice(lack, link))
    return outcome.reworded


def _what_follows(outcome: Outcome, link: str | None = None) -> str:
    failure = outcome.failure
    if failure.kind is Kind.STILL_RUNNING:
        return "send the same call again, with the same arguments, to go on waiting"
    if failure.is_half_done:
        return "a new call would do those steps again, so tell the user instead"
    if failure.lack and not failure.safe:
        remedy = remedies.advice(failure.lack, link)
        return f"it may have taken effect, so check that first; {remedy}"
    if not failure.safe:
        return "it may have taken effect, so check that before you call it again"
    when = "later" if failure.retry_after is None else f"in {math.ceil(failure.retry_after)} s"
    did_not_run = outcome.never_ran or failure.kind is Kind.VALIDATION
    effect = "it did not run" if did_not_run else "a repeat would do no harm"
    usual = _NEXT_STEP.get(failure.kind, f"try again {when}")
    advice = failure.advice or (remedies.advice(failure.lack, link) if failure.lack else usual)
    return f"{effect}; {advice}"


def timestamp(seconds: float) -> str:
    text = datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")


def plain(result: dict[str, Any]) -> Any:
    """The same, without raw JSON in it."""
    return msgspec.json.decode(msgspec.json.encode(result))
