"""Masks a call's secrets in each span as it ends, while it is still known whose span it is."""

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Status
from opentelemetry.util.types import Attributes

from toolbus.telemetry.masking import MASK, hidden


class MaskingProcessor(BatchSpanProcessor):
    def on_end(self, span: ReadableSpan) -> None:
        # Our own spans quote others only in events and descriptions. A tool's may do so anywhere.
        scope = span.instrumentation_scope
        is_ours = scope is not None and scope.name == "toolbus"
        if not is_ours or span.status.description or span.events:
            span = _masked(span, is_ours)
        super().on_end(span)


def _masked(span: ReadableSpan, is_ours: bool) -> ReadableSpan:
    said = span.status.description
    return ReadableSpan(
        name=span.name if is_ours else hidden(span.name),
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes=span.attributes if is_ours else _attributes(span.attributes),
        events=[
            Event(hidden(each.name), _attributes(each.attributes), each.timestamp)
            for each in span.events
        ],
        links=span.links,
        kind=span.kind,
        status=Status(span.status.status_code, said and hidden(said)),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )


def _attributes(attributes: Attributes) -> Attributes:
    masked = dict(attributes or {})
    for name, value in masked.items():
        if (text := hidden(str(value))) != str(value):
            masked[name] = text if isinstance(value, str) else MASK
    return masked
