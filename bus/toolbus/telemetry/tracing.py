"""Spans, by OpenTelemetry's MCP and messaging conventions.

Until `OTEL_*` names a destination no span is made, and a caller's context only passes through.
"""

import contextlib
import logging
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from msgspec.structs import replace
from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode

from toolbus import __version__
from toolbus.model.envelopes import Call
from toolbus.telemetry import exporters, propagation, variables
from toolbus.telemetry.provider import tracer_provider

log = logging.getLogger(__name__)

CALLER = "enduser.id"
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
NO_SPAN = contextlib.nullcontext(trace.INVALID_SPAN)
_tracer: trace.Tracer | None = None


@contextlib.contextmanager
def exporting(service: str) -> Iterator[None]:
    """Export this process's spans from a background thread, if the environment says where to."""
    global _tracer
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
    _tracer = provider.get_tracer("toolbus", __version__)
    try:
        yield
    finally:
        # A dead collector would hold up the exit for its whole retry schedule.
        flush = threading.Thread(target=provider.shutdown, daemon=True)
        flush.start()
        flush.join(2)


def is_on() -> bool:
    return _tracer is not None


def span(
    name: str,
    attributes: Mapping[str, Any],
    kind: SpanKind = SpanKind.INTERNAL,
    parent: Mapping[str, str] | None = None,
) -> AbstractContextManager[Span]:
    """A span under the current one, or under the `parent` that came with a message."""
    if _tracer is None:
        return NO_SPAN
    within = None if parent is None else propagation.W3C.extract(parent, Context())
    return _Current(_tracer.start_span(name, within, kind, attributes), within)


class _Current:
    """`start_as_current_span`, whose three nested generators cost half as much as the span."""

    def __init__(self, started: Span, within: Context | None) -> None:
        self._span = started
        self._context = trace.set_span_in_context(started, within)

    def __enter__(self) -> Span:
        self._restore = context.attach(self._context)
        return self._span

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        context.detach(self._restore)
        if isinstance(error, Exception):
            mark_raised(self._span, error)
        self._span.end()


def mark_raised(span: Span, error: Exception) -> None:
    span.record_exception(error)
    span.set_status(StatusCode.ERROR, f"{type(error).__name__}: {error}")


def mark_failed(span: Span, error_type: str, description: str | None = None) -> None:
    span.set_attribute("error.type", str(error_type))
    span.set_status(StatusCode.ERROR, description)


def carrier(received: dict[str, str]) -> dict[str, str]:
    """The context to send on: the current span's, or what was `received` if we make no spans."""
    return received if _tracer is None else propagation.fields_of(None)


def without_baggage(received: dict[str, str]) -> dict[str, str]:
    """The `carrier` for a third party."""
    if _tracer is None:
        return propagation.passed_on(received)
    return propagation.outgoing(context.get_current())


def trace_id(carrier: Mapping[str, str]) -> str | None:
    match = _TRACEPARENT.match(carrier.get("traceparent", ""))
    return match[1] if match else None


def _messaging(operation: str, subject: str, call: Call) -> dict[str, str]:
    return {
        "messaging.system": "nats",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": subject,
        "messaging.message.id": call.id,
        CALLER: call.caller,
    }


def sending(subject: str, call: Call) -> AbstractContextManager[Call]:
    """The span of a publish. Gives the call with that span as its trace context."""
    return contextlib.nullcontext(call) if _tracer is None else _sending(subject, call)


@contextlib.contextmanager
def _sending(subject: str, call: Call) -> Iterator[Call]:
    with span(f"send {subject}", _messaging("send", subject, call), SpanKind.PRODUCER):
        yield replace(call, trace=carrier(call.trace))


def processing(subject: str, call: Call) -> AbstractContextManager[Span]:
    if _tracer is None:
        return NO_SPAN
    attributes = _messaging("process", subject, call)
    return span(f"process {subject}", attributes, SpanKind.CONSUMER, call.trace)
