"""Spans, by OpenTelemetry's MCP and messaging conventions.

Until `OTEL_*` names a destination no span is made, and a caller's context only passes through.
"""

import contextlib
import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace
from opentelemetry import baggage, context, propagate, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode

from toolbus import __version__
from toolbus.model.envelopes import Call
from toolbus.model.errors import RefusedValueError, SetupError

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

CARRIER_KEYS = ("traceparent", "tracestate", "baggage")
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
NO_SPAN = contextlib.nullcontext(trace.INVALID_SPAN)
_tracer: trace.Tracer | None = None


@contextlib.contextmanager
def exporting(service: str) -> Iterator[None]:
    """Export this process's spans from a background thread, if the environment says where to."""
    global _tracer
    if not (exporters := [exporter(name) for name in exporter_names()]):
        yield
        return
    from opentelemetry.sdk.trace import TracerProvider

    from toolbus.telemetry.span_masking import MaskingProcessor

    provider = TracerProvider(resource=resource(service), shutdown_on_exit=False)
    for each in exporters:
        provider.add_span_processor(MaskingProcessor(each))
    trace.set_tracer_provider(provider)
    _tracer = provider.get_tracer("toolbus", __version__)
    try:
        yield
    finally:
        # A dead collector would hold up the exit for its whole retry schedule.
        flush = threading.Thread(target=provider.shutdown, daemon=True)
        flush.start()
        flush.join(2)


def resource(service: str) -> "Resource":
    """What the environment says of this process, which is `service` unless it names another."""
    from opentelemetry.sdk.resources import Resource

    given = Resource.create()
    is_named = not str(given.attributes["service.name"]).startswith("unknown_service")
    return given if is_named else given.merge(Resource({"service.name": service}))


def check_protocol(signal: str) -> None:
    for variable in (f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"):
        if protocol := os.environ.get(variable):
            if protocol != "http/protobuf":
                raise SetupError(f"{variable} must be http/protobuf (usually on port 4318).")
            return


def exporter_names() -> list[str]:
    env = os.environ
    if env.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return []
    if chosen := env.get("OTEL_TRACES_EXPORTER"):
        return [name.strip() for name in chosen.lower().split(",") if name.strip() != "none"]
    otlp = env.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or env.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    endpoints = {"otlp": otlp, "zipkin": env.get("OTEL_EXPORTER_ZIPKIN_ENDPOINT")}
    return [name for name, endpoint in endpoints.items() if endpoint]


def exporter(name: str) -> Any:
    if name == "otlp":
        check_protocol("TRACES")
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        return OTLPSpanExporter()
    if name in ("zipkin", "zipkin_json"):
        try:
            from opentelemetry.exporter.zipkin.json import ZipkinExporter
        except ImportError:
            raise SetupError("Exporting to Zipkin needs toolbus's `zipkin` extra.") from None
        return ZipkinExporter()
    raise RefusedValueError("OTEL_TRACES_EXPORTER must be otlp, zipkin or none", repr(name))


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
    within = None if parent is None else propagate.extract(parent) if parent else Context()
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
    if _tracer is None:
        return received
    current: dict[str, str] = {}
    propagate.inject(current)
    return current


def without_baggage(received: dict[str, str]) -> dict[str, str]:
    """The `carrier` for a third party. Callers put users' and tenants' ids in their baggage."""
    if _tracer is None:
        return {key: value for key, value in received.items() if key != "baggage"}
    current: dict[str, str] = {}
    # Other propagators have other names for it.
    propagate.inject(current, baggage.clear())
    return current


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
