"""Between an answer and the result that hooks see, which has one form for all its three sorts."""

import time
from typing import Any

import msgspec
from msgspec.structs import replace

from toolbus.model.bounds import MAX_MESSAGE, MAX_PAYLOAD
from toolbus.model.envelopes import Call, Link
from toolbus.model.errors import Kind
from toolbus.model.hook_marks import Did
from toolbus.model.outcomes import Failure, Outcome
from toolbus.model.payload import Payload
from toolbus.model.policy import Policy
from toolbus.model.tools.schemas import compiled
from toolbus_bridge.hooks.run import StoppedError, quoted
from toolbus_bridge.hooks.tool_result import Snapshot, ToolResult, result_of, snapshot_of
from toolbus_bridge.model import results
from toolbus_bridge.model.replies import Answer

_NO_ANSWER = "gave no answer"


def shown_to_hooks(answer: Answer) -> Snapshot:
    outcome = answer.outcome
    if answer.json is None:
        failed = snapshot_of(ToolResult(results.sentence(outcome), is_error=True))
        return failed._replace(error_kind=outcome.failure.kind.value)
    if outcome.is_rpc_error:
        error = msgspec.json.decode(answer.json)
        return snapshot_of(
            ToolResult(error["message"], structured=error.get("data"), is_error=True)
        )
    return Snapshot(answer.json, aside=outcome.failures[0].reason if outcome.failures else "")


def fallbacks_heard(answer: Answer) -> list[Link]:
    """The fallbacks whose words the answer can hold, the last first."""
    call, outcome = answer.call, answer.outcome
    tools = [each.tool for each in outcome.failures] if answer.json is None else [outcome.tool]
    links = {each.tool: each for each in call.links}
    # An outcome need not have come by this call's own chain, and its hooks apply all the same.
    heard = (each for each in dict.fromkeys(reversed(tools)) if each != call.tool)
    return [links.get(each) or Link(each, "", Policy()) for each in heard]


def changed(answer: Answer, snapshot: Snapshot) -> Answer:
    """An error stays of its sort, unless a hook has made a success of it."""
    result, outcome, json = result_of(snapshot), answer.outcome, snapshot.json
    if result.is_error and answer.json is None:
        return replace(answer, outcome=_reworded(outcome, result.text))
    if is_rpc_error := result.is_error and outcome.is_rpc_error:
        code = msgspec.json.decode(answer.json or b"")["code"]
        json = msgspec.json.encode(
            {"code": code, "message": result.text, "data": result.structured}
        )
    failures = outcome.failures if answer.json is not None else ()
    if failures:
        failures = (replace(failures[0], reason=snapshot.aside or _NO_ANSWER), *failures[1:])
    outcome = replace(outcome, answer=outcome.answer or Payload(), failures=failures)
    outcome.is_error, outcome.is_rpc_error = result.is_error, is_rpc_error
    return replace(answer, json=json, outcome=outcome, as_stored=answer.as_stored or answer)


def _reworded(outcome: Outcome, text: str) -> Outcome:
    """The old words leave the outcome, so that no reader of it can pass them on."""
    failures = tuple(
        replace(each, reason=_NO_ANSWER, advice=each.advice if each.advice in text else "")
        for each in outcome.failures
    )
    return replace(outcome, failures=failures, reworded=text)


def own(call: Call, snapshot: Snapshot) -> Answer:
    """The answer of a hook that has not called `proceed`."""
    outcome = Outcome(0, call.tool, call.link.version, time.time(), Payload(), never_ran=True)
    outcome.is_error = result_of(snapshot).is_error
    return Answer(call, outcome, snapshot.json)


def as_refusal(hook: str, snapshot: Snapshot) -> StoppedError:
    """For a hook's own answer where that cannot pass for the tool's."""
    said = quoted(result_of(snapshot).text).rstrip(".")
    what = f"answered in its place ({said})" if said else "answered in its place"
    return StoppedError(hook, Did.REFUSED, what)


def withheld(answer: Answer, stopped: StoppedError) -> Answer:
    """The error that takes the place of an outcome which the hooks have not let through."""
    call, outcome = answer.call, answer.outcome
    if answer.json is not None:
        reason, safe = f"ran, but its result is withheld, because {stopped}", not call.has_effects
    else:
        reason = f"gave no answer, and the cause is withheld, because {stopped}"
        safe = outcome.failure.safe
    outcome = replace(outcome, answer=None, failures=(_failure(call, stopped, reason, safe),))
    outcome.is_error = outcome.is_rpc_error = False
    # A call that did nothing is owed to nobody.
    return replace(answer, json=None, outcome=outcome, is_owed=not outcome.never_ran)


def withheld_unseen(call: Call, stopped: StoppedError) -> Answer:
    """The same for a request that would have followed a call which began earlier."""
    reason = f"was already called, but its outcome is withheld, because {stopped}"
    failure = _failure(call, stopped, reason, not call.has_effects)
    outcome = Outcome(0, call.tool, call.link.version, time.time(), failures=(failure,))
    return Answer(call, outcome, is_owed=True)


def _failure(call: Call, stopped: StoppedError, reason: str, safe: bool) -> Failure:
    # Any other kind would say that nothing has changed.
    kind = Kind.PERMISSION if stopped.kind is Kind.PERMISSION else Kind.FAILED
    return Failure(call.tool, kind, reason, safe, cause=stopped.cause)


def flaw_in(snapshot: Snapshot, output_schema: dict[str, Any] | None) -> str | None:
    """Why a client could not take this result, if so."""
    if len(snapshot.json) > MAX_MESSAGE:
        return f"it is over the limit of {MAX_PAYLOAD >> 20} MiB"
    fields = msgspec.json.decode(snapshot.json)
    content = fields.get("content", [])
    if not (isinstance(content, list) and all(map(_is_block, content))):
        return "its content is no list of content blocks"
    if not isinstance(is_error := fields.get("isError") or False, bool):
        return "is_error is neither True nor False"
    schema, structured = compiled(output_schema), fields.get("structuredContent")
    if is_error or not schema or schema.fits(structured):
        return None
    # The problems would quote the result's keys, which may be what is to be withheld.
    advice = ", so the hook has to pass structured= beside its text, or is_error=True"
    return f"it does not fit the tool's output schema{advice if structured is None else ''}"


def _is_block(block: object) -> bool:
    match block:
        case {"type": "text", **rest}:
            return isinstance(rest.get("text"), str)
        case {"type": str()}:
            return True
    return False
