"""toolbus's own spans, which note only ids, times and attributes.

The SDK's span costs ten times as much, so one is made only when there is more to say: a failure,
an event, or whatever a tool adds to its current span. From then on that one takes every change.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from time import time_ns
from typing import Any, Protocol, final

from msgspec import Struct
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanContext, SpanKind, Status, StatusCode, TraceFlags
from opentelemetry.trace.span import TraceState
from opentelemetry.util.types import Attributes

Noted = Mapping[str, str | int | float]

# The key under which a context holds its span, which has no public name.
[SPAN_KEY] = trace.set_span_in_context(trace.INVALID_SPAN, Context())
_lock = threading.RLock()


class Shape(Struct, eq=False):
    """What many spans have in common. It is encoded once for a batch, so use it again."""

    name: str
    kind: SpanKind = SpanKind.INTERNAL
    attributes: Noted = {}


class Ids(Struct, gc=False):
    """A valid `SpanContext`, in the form that is quickest to make and to write out."""

    trace: bytes
    span: bytes
    flags: int
    state: TraceState | None = None
    is_remote: bool = False

    def span_context(self) -> SpanContext:
        trace_id, span_id = int.from_bytes(self.trace), int.from_bytes(self.span)
        return SpanContext(trace_id, span_id, self.is_remote, TraceFlags(self.flags), self.state)


def ids_in(context: Context) -> Ids | None:
    """Of its current span, whoever made that."""
    if type(span := context.get(SPAN_KEY)) is LightSpan:
        return span.ids
    found = trace.get_current_span(context).get_span_context()
    if not found.is_valid:
        return None
    trace_id, span_id = found.trace_id.to_bytes(16), found.span_id.to_bytes(8)
    return Ids(trace_id, span_id, found.trace_flags, found.trace_state or None, found.is_remote)


class Provider(Protocol):
    @property
    def queues(self) -> Sequence[Callable[["LightSpan"], None]]: ...

    def start_sdk_span(self, span: "LightSpan", within: Context | None) -> Span: ...


@final
class LightSpan(Span):
    def __init__(
        self,
        provider: Provider,
        shape: Shape,
        noted: Noted,
        ids: Ids,
        parent_ids: Ids | None,
    ) -> None:
        self.shape = shape
        self.noted = noted
        """The attributes that its shape lacks."""
        self.ids = ids
        self.parent_ids = parent_ids
        self.start_time = self.end_time = time_ns()
        self.is_open = True
        """False once it has ended, or if the sampler drops it."""
        self._provider = provider
        self._sdk_span: Span | None = None

    def note(self, attributes: Noted) -> None:
        """`set_attributes` for toolbus itself, whose attributes are new, few and simple."""
        if self._sdk_span:
            self._sdk_span.set_attributes(attributes)
        elif self.is_open:
            self.noted = {**self.noted, **attributes}

    def end(self, end_time: int | None = None) -> None:
        if not self.is_open:
            return
        self.is_open = False
        if self._sdk_span:
            self._sdk_span.end(end_time)
        elif self.ids.flags & TraceFlags.SAMPLED:
            self.end_time = end_time or time_ns()
            for enqueue in self._provider.queues:
                enqueue(self)

    def in_full(self, within: Context | None = None) -> Span:
        """The SDK's span that stands for this one from now on."""
        with _lock:  # A tool may get here from several threads.
            if self.is_open and not self._sdk_span:
                self._sdk_span = self._provider.start_sdk_span(self, within)
        return self._sdk_span or trace.INVALID_SPAN

    def is_recording(self) -> bool:
        return self.is_open

    def get_span_context(self) -> SpanContext:
        return self.ids.span_context()

    # Libraries read these two as if every span were the SDK's.
    context = property(get_span_context)

    @property
    def name(self) -> str:
        return getattr(self._sdk_span, "name", self.shape.name)

    def set_attribute(self, key: str, value: Any) -> None:
        self.in_full().set_attribute(key, value)

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self.in_full().set_attributes(attributes)

    def update_name(self, name: str) -> None:
        self.in_full().update_name(name)

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        self.in_full().set_status(status, description)

    def add_link(self, context: SpanContext, attributes: Attributes = None) -> None:
        self.in_full().add_link(context, attributes)

    def add_event(self, *args: Any, **options: Any) -> None:
        self.in_full().add_event(*args, **options)

    def record_exception(self, *args: Any, **options: Any) -> None:
        self.in_full().record_exception(*args, **options)
