"""What the span of a request says."""

from contextlib import AbstractContextManager

from opentelemetry.trace import Span, SpanKind

from toolbus.model.envelopes import TOOLS_CALL, Call
from toolbus.telemetry import tracing
from toolbus_bridge.calls.tracking.followers import Answer
from toolbus_bridge.model.request import Request
from toolbus_bridge.model.results import sentence


def opening(request: Request, parent: dict[str, str]) -> AbstractContextManager[Span]:
    if not tracing.is_on():
        return tracing.NO_SPAN
    name = request.given.get("name")
    attributes = {
        "mcp.method.name": request.method,
        "mcp.protocol.version": request.client.protocol,
        "jsonrpc.request.id": str(request.id)[:128],
    }
    if request.method == TOOLS_CALL:
        attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": str(name)}
    title = f"{request.method} {name}" if name else request.method
    return tracing.span(title, attributes, SpanKind.SERVER, parent)


def describe(span: Span, call: Call, answer: Answer) -> None:
    if not span.is_recording():
        return
    outcome = answer.outcome
    span.set_attributes(
        {
            "gen_ai.tool.call.id": call.id,
            "toolbus.served_by": outcome.tool,
            "toolbus.attempts": len(outcome.attempts),
        }
    )
    if answer.json is None:
        tracing.mark_failed(span, outcome.failure.kind, sentence(outcome))
    elif outcome.is_error:
        tracing.mark_failed(span, "tool_error")
