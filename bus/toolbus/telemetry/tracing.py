"""Spans, by OpenTelemetry's MCP and messaging conventions.

Until `OTEL_*` names a destination no span is made, and a caller's context only passes through.
"""

import contextlib
import functools
import logging
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace
from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode

from toolbus.model.envelopes import Call
from toolbus.telemetry import exporters, propagation, variables
from toolbus.telemetry.light_span import SPAN_KEY, LightSpan, Noted, Shape, ids_in
from toolbus.telemetry.provider import tracer_provider

if TYPE_CHECKING:
    from toolbus.telemetry.light_provider import LightProvider

log = logging.getLogger(__name__)

CALLER = "enduser.id"
MAX_NAME = 512
"""No tool has a name as long. But a caller may ask for any, and spans wait in memory."""
_MESSAGE_ID = "messaging.message.id"
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
NO_SPAN = contextlib.nullcontext(trace.INVALID_SPAN)
kept = functools.lru_cache(4096)
"""Decorates a function that makes a `Shape`, and must not be given text of unbounded length."""
_bare_shape = kept(Shape)
_provider: "LightProvider | None" = None


@contextlib.contextmanager
def exporting(service: str) -> Iterator[None]:
    """Export this process's spans from a background thread, if the environment says where to."""
    global _provider
    variables.warn_of_ignored()
    if not (names := exporters.chosen("traces")):
        yield
        return
    provider = tracer_provider(service, names)
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(provider)
    else:
        log.warning(
            "Something else, such as auto-instrumentation, has set up OpenTelemetry. "
            "Secrets are masked in toolbus's spans, but not in those of tools and libraries."
        )
    _provider = provider
    try:
        yield
    finally:
        # A dead collector would hold up the exit for its whole retry schedule.
        flush = threading.Thread(target=provider.shutdown, daemon=True)
        flush.start()
        flush.join(2)


def is_on() -> bool:
    return _provider is not None


def span(
    name: str,
    attributes: Mapping[str, Any],
    kind: SpanKind = SpanKind.INTERNAL,
    parent: Mapping[str, str] | None = None,
) -> AbstractContextManager[Span]:
    """A span under the current one, or under the `parent` that came with a message."""
    if _provider is None:
        return NO_SPAN
    return shaped(_bare_shape(name[:MAX_NAME], kind), attributes, parent)


def shaped(
    shape: Shape, attributes: Noted, parent: Mapping[str, str] | None = None
) -> AbstractContextManager[Span]:
    """The `span` of a step that every call takes, with only the attributes that vary."""
    if _provider is None:
        return NO_SPAN
    if parent is None:
        parent_ids = ids_in(within := context.get_current())
    else:
        within, parent_ids = propagation.read(parent)
    started = _provider.start(shape, attributes, within, parent_ids)
    return _Current(started, Context({**within, SPAN_KEY: started}))


class _Current(Struct):
    """`start_as_current_span`, whose three nested generators cost several times the span."""

    span: LightSpan
    within: Context
    restore: Any = None

    def __enter__(self) -> Span:
        self.restore = context.attach(self.within)
        return self.span

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        context.detach(self.restore)
        if isinstance(error, Exception):
            mark_raised(self.span, error)
        self.span.end()


def note(span: Span, attributes: Noted) -> None:
    """Add attributes to a span of ours, which stays light. `set_attribute` would end that."""
    if type(span) is LightSpan:
        span.note(attributes)


def mark_raised(span: Span, error: Exception) -> None:
    span.record_exception(error)
    span.set_status(StatusCode.ERROR, f"{type(error).__name__}: {error}")


def mark_failed(span: Span, error_type: str, description: str | None = None) -> None:
    span.set_attribute("error.type", str(error_type))
    span.set_status(StatusCode.ERROR, description)


def carrier(received: dict[str, str]) -> dict[str, str]:
    """The context to send on: the current span's, or what was `received` if we make no spans."""
    if _provider is None:
        return received
    current = context.get_current()
    return propagation.written(current, ids_in(current))


def without_baggage(received: dict[str, str]) -> dict[str, str]:
    """The `carrier` for a third party."""
    if _provider is None:
        return propagation.passed_on(received)
    return propagation.outgoing(context.get_current())


def trace_id(carrier: Mapping[str, str]) -> str | None:
    match = _TRACEPARENT.match(carrier.get("traceparent", ""))
    return match[1] if match else None


@kept
def _messaging(operation: str, subject: str, caller: str) -> Shape:
    attributes = {
        "messaging.system": "nats",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": subject,
        CALLER: caller,
    }
    kind = SpanKind.PRODUCER if operation == "send" else SpanKind.CONSUMER
    return Shape(f"{operation} {subject}", kind, attributes)


def sending(subject: str, call: Call) -> AbstractContextManager[Call]:
    """The span of a publish. Gives the call with that span as its trace context."""
    if _provider is None:
        return _Sending(call)
    within, shape = context.get_current(), _messaging("send", subject, call.caller)
    started = _provider.start(shape, {_MESSAGE_ID: call.id}, within, ids_in(within))
    return _Sending(replace(call, trace=propagation.written(within, started.ids)), started)


class _Sending(Struct):
    """Its span is never the current one, since a publish makes no others."""

    call: Call
    span: LightSpan | None = None

    def __enter__(self) -> Call:
        return self.call

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self.span is not None:
            if isinstance(error, Exception):
                mark_raised(self.span, error)
            self.span.end()


def processing(subject: str, call: Call) -> AbstractContextManager[Span]:
    if _provider is None:
        return NO_SPAN
    return shaped(_messaging("process", subject, call.caller), {_MESSAGE_ID: call.id}, call.trace)
