"""Open the request's span, which is the parent of every other span of its call."""

from msgspec.structs import replace
from opentelemetry.trace import Span, SpanKind

from toolbus.concurrency.steps import only_if
from toolbus.model.envelopes import TOOLS_CALL
from toolbus.telemetry import tracing
from toolbus.telemetry.light_span import Shape
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.replies import Answer, Reply
from toolbus_bridge.model.results import rpc_error, sentence


@only_if(lambda _: tracing.is_on())
async def trace(below: Next, submission: Submission) -> Reply:
    request = submission.request
    name = str(request.given.get("name") or "")[: tracing.MAX_NAME]
    shape = _shape(request.method, name, request.client.caller, request.client.protocol)
    attributes = {"jsonrpc.request.id": str(request.id)[:128]}
    with tracing.shaped(shape, attributes, request.trace) as span:
        reply = await below(submission)
        if span.is_recording() and isinstance(reply, Answer) and not reply.is_still_running:
            _describe(span, reply)
        return reply


@tracing.kept
def _shape(method: str, name: str, caller: str, protocol: str) -> Shape:
    attributes = {"mcp.method.name": method, tracing.CALLER: caller}
    if protocol:
        attributes["mcp.protocol.version"] = protocol
    if method == TOOLS_CALL:
        attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
    return Shape(f"{method} {name}" if name else method, SpanKind.SERVER, attributes)


def _describe(span: Span, answer: Answer) -> None:
    outcome = answer.outcome
    tracing.note(
        span,
        {
            "gen_ai.tool.call.id": answer.call.id,
            "toolbus.served_by": outcome.tool,
            "toolbus.attempts": len(outcome.attempts),
        },
    )
    if outcome.cache_age is not None:
        tracing.note(span, {"toolbus.cached": True})
    if answer.json is None:
        tracing.mark_failed(span, outcome.failure.kind, sentence(outcome))
    elif outcome.is_error:
        tracing.mark_failed(span, "tool_error")
    # A link is for its caller alone.
    if error := rpc_error(replace(answer, link=None) if answer.link else answer):
        tracing.mark_raised(span, error)
