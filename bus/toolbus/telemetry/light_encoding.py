"""Light spans as an OTLP request, in bulk.

A protobuf message is its fields one after another, in any order. The spans of a batch have most of
theirs in common, so protobuf encodes each of those once, and a span is joined from the pieces.
"""

import struct
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import starmap

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags, Status
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import INVALID_SPAN_CONTEXT

from toolbus.telemetry.light_provider import SCOPE, LightProvider
from toolbus.telemetry.light_span import LightSpan, Shape

# A field starts with its number times 8, plus 1 for eight bytes or 2 for a length and that many.
_TRACE_ID = bytes([1 * 8 + 2, 16])
_SPAN_ID = bytes([2 * 8 + 2, 8])
_PARENT_ID = bytes([4 * 8 + 2, 8])
_START, _END = 7 * 8 + 1, 8 * 8 + 1
_times = struct.Struct("<BQBQ").pack
_RESOURCE_SPANS, _SCOPE_SPANS, _SPANS = 1, 2, 2


def encode(spans: Iterable[LightSpan], provider: LightProvider) -> tuple[bytes, list[LightSpan]]:
    """The request, or nothing if it would be empty, and the spans that are left to the SDK."""
    most, longest = provider.limits.max_span_attributes, provider.limits.max_span_attribute_length
    # The caches last for one batch, which bounds them.
    heading, before_text = cache(_heading), cache(_before_text)

    @lru_cache(None, typed=True)  # True is equal to 1.
    def attribute(key: str, value: object) -> bytes:
        if not isinstance(value, str):
            return _attribute(key, _number(value))
        text = value[:longest].encode()
        return before_text(key, len(text)) + text

    @cache
    def common(shape: Shape, state: str, has_remote_parent: bool) -> bytes:
        attributes = starmap(attribute, shape.attributes.items())
        return b"".join([_description(shape, state, has_remote_parent), *attributes])

    pieces, left = list[bytes](), list[LightSpan]()
    for span in spans:
        ids, parent = span.ids, span.parent_ids
        if most is not None and len(span.shape.attributes) + len(span.noted) > most:
            left.append(span)
            continue
        state = "" if ids.state is None else ids.state.to_header()
        try:
            fields = [
                _TRACE_ID,
                ids.trace,
                _SPAN_ID,
                ids.span,
                _times(_START, span.start_time, _END, span.end_time),
                common(span.shape, state, parent is not None and parent.is_remote),
                *starmap(attribute, span.noted.items()),
            ]
        except (TypeError, ValueError):  # Such as half a surrogate pair.
            left.append(span)
            continue
        if parent is not None:
            fields += _PARENT_ID, parent.span
        encoded = b"".join(fields)
        pieces += heading(_SPANS, len(encoded)), encoded
    if pieces:
        pieces.insert(0, _before_spans(sum(map(len, pieces)), provider.resource))
    return b"".join(pieces), left


def _before_spans(length: int, resource: Resource) -> bytes:
    """The start of a request whose spans take `length` bytes. Wrapping them would copy them."""
    blank = ReadableSpan("", INVALID_SPAN_CONTEXT, None, resource, instrumentation_scope=SCOPE)
    outer = encode_spans([blank]).resource_spans[0]
    inner = outer.scope_spans.pop()
    inner.ClearField("spans")
    start = b""
    for number, message in (_SCOPE_SPANS, inner), (_RESOURCE_SPANS, outer):
        start = message.SerializeToString() + start
        start = _heading(number, len(start) + length) + start
    return start


def _description(shape: Shape, state: str, has_remote_parent: bool) -> bytes:
    flags: int = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
    if has_remote_parent:
        flags |= SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
    kind = Span.SpanKind.Value(f"SPAN_KIND_{shape.kind.name}")
    span = Span(name=shape.name, kind=kind, trace_state=state, flags=flags, status=Status())
    return span.SerializeToString()


def _attribute(key: str, value: AnyValue) -> bytes:
    return Span(attributes=[KeyValue(key=key, value=value)]).SerializeToString()


def _before_text(key: str, length: int) -> bytes:
    """An attribute ends with its text, and what comes before that is the same for every id."""
    whole = _attribute(key, AnyValue(string_value=" " * length))
    return whole[: len(whole) - length]


def _number(value: object) -> AnyValue:
    match value:
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
    raise TypeError(type(value))


def _heading(number: int, length: int) -> bytes:
    """A length goes seven bits at a time, the lowest first. The eighth says that more follow."""
    heading = bytearray([number * 8 + 2])
    while length > 0x7F:
        heading.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*heading, length])
