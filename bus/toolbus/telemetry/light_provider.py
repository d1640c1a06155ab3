"""The SDK's tracer provider, which also starts light spans, as the SDK would start its own."""

from collections.abc import Callable
from functools import partial
from random import getrandbits
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import (
    ReadableSpan,
    Span,
    SpanLimits,
    SpanProcessor,
    SynchronousMultiSpanProcessor,
    TracerProvider,
    sampling,
)
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import NonRecordingSpan

from toolbus import __version__
from toolbus.telemetry.light_span import SPAN_KEY, Ids, LightSpan, Noted, Shape

SCOPE = InstrumentationScope("toolbus", __version__)
# W3C's trace flags. The second says that the trace's id is random.
_SAMPLED, _RANDOM = 1, 2


class _SdkSpan(Span):
    """The SDK lets only a subclass be made without a tracer, which would choose new ids."""


class LightProvider(TracerProvider):
    def __init__(self, sampler: sampling.Sampler | None, resource: Resource) -> None:
        self.limits = SpanLimits()
        self.queues: list[Callable[[Any], None]] = []
        self._processors = SynchronousMultiSpanProcessor()  # type: ignore[no-untyped-call]
        self._has_other_processors = False
        super().__init__(sampler, resource, False, self._processors, span_limits=self.limits)
        # Asking a sampler costs as much as a span, and what these would answer is known.
        self._takes_all = self.sampler in (sampling.ALWAYS_ON, sampling.DEFAULT_ON)
        self._follows_parent = (
            self.sampler in (sampling.DEFAULT_ON, sampling.DEFAULT_OFF)
            or type(self.sampler) is sampling.ParentBasedTraceIdRatio
        )

    def export_through(self, processor: BatchSpanProcessor) -> None:
        """Its exporter must take light spans too."""
        self._processors.add_span_processor(processor)
        # This is `on_end` without the check of sampling, for which a span would make its context.
        batches = getattr(processor, "_batch_processor", None)
        on_end = partial(BatchSpanProcessor.on_end, processor)
        self.queues.append(getattr(batches, "emit", on_end))

    def add_span_processor(self, span_processor: SpanProcessor) -> None:
        """One that a tool's library adds expects the SDK's spans, and from their start."""
        self._has_other_processors = True
        super().add_span_processor(span_processor)

    def start(self, shape: Shape, noted: Noted, within: Context, parent: Ids | None) -> LightSpan:
        """`within` need not hold the `parent`."""
        span_id = (getrandbits(64) or 1).to_bytes(8)
        if parent is None:
            ids = Ids((getrandbits(128) or 1).to_bytes(16), span_id, _RANDOM)
        else:
            ids = Ids(parent.trace, span_id, parent.flags & _RANDOM, parent.state)
        span = LightSpan(self, shape, noted, ids, parent)
        if parent is not None and self._follows_parent:
            ids.flags |= parent.flags & _SAMPLED
            span.is_open = ids.flags & _SAMPLED != 0
        elif self._takes_all:
            ids.flags |= _SAMPLED
        else:
            self._ask_sampler(span, _with_parent(within, parent))
        if self._has_other_processors:
            span.in_full(_with_parent(within, parent))
        return span

    def _ask_sampler(self, span: LightSpan, within: Context) -> None:
        ids, shape = span.ids, span.shape
        trace_id, attributes = int.from_bytes(ids.trace), {**shape.attributes, **span.noted}
        said = self.sampler.should_sample(within, trace_id, shape.name, shape.kind, attributes, ())
        span.is_open = said.decision is not sampling.Decision.DROP
        if said.decision is sampling.Decision.RECORD_AND_SAMPLE:
            ids.flags |= _SAMPLED
        ids.state = said.trace_state or None
        if said.attributes:
            span.in_full(within).set_attributes(said.attributes)

    def start_sdk_span(self, span: LightSpan, within: Context | None) -> Span:
        started = self._sdk_span(span, self._processors)
        started.start(span.start_time, within)
        return started

    def readable(self, span: LightSpan) -> ReadableSpan:
        """A light span that has ended, as the SDK's exporters take it."""
        copy = self._sdk_span(span, SpanProcessor())
        copy.start(span.start_time)
        copy.end(span.end_time)
        return copy

    def _sdk_span(self, span: LightSpan, processor: SpanProcessor) -> Span:
        return _SdkSpan(
            span.shape.name,
            span.ids.span_context(),
            span.parent_ids.span_context() if span.parent_ids else None,
            resource=self.resource,
            attributes={**span.shape.attributes, **span.noted},
            kind=span.shape.kind,
            span_processor=processor,
            limits=self.limits,
            instrumentation_scope=SCOPE,
        )


def _with_parent(within: Context, parent: Ids | None) -> Context:
    if parent is None or SPAN_KEY in within:
        return within
    return trace.set_span_in_context(NonRecordingSpan(parent.span_context()), within)
