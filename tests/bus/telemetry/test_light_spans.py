"""Light spans, held to what the SDK does with the same spans."""

import asyncio
import contextlib
import gc
import json
import os
import random
import threading
import weakref
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import baggage, context, trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import SpanKind, StatusCode, TraceState

from tests.rig.services.collector import Collector
from tests.rig.services.grpc_collector import GrpcCollector
from toolbus import __version__
from toolbus.telemetry import light_encoding, light_export, propagation, tracing
from toolbus.telemetry.light_provider import LightProvider
from toolbus.telemetry.light_span import LightSpan, Shape
from toolbus.telemetry.provider import tracer_provider

RESOURCE = Resource({"service.name": "test", "replica": 3}, "https://example.com/schema")
seeded = settings(max_examples=300, derandomize=True, database=None, deadline=None)


class Opinionated(sampling.Sampler):
    """Uses all that a sampler is told, and all that it may answer."""

    def should_sample(self, within, trace_id, name, kind=None, attributes=None, *_):
        parent = trace.get_current_span(within).get_span_context()
        decision = sampling.Decision((trace_id + len(name) + kind.value + len(attributes)) % 3)
        added = {"seen": [parent.is_remote, bool(baggage.get_all(within))]} if len(name) % 2 else {}
        return sampling.SamplingResult(decision, added, TraceState([("p", str(parent.span_id))]))

    def get_description(self):
        return "Opinionated"


SAMPLERS = [
    sampling.DEFAULT_ON,
    sampling.DEFAULT_OFF,
    sampling.ALWAYS_ON,
    sampling.ALWAYS_OFF,
    sampling.TraceIdRatioBased(0.5),
    sampling.ParentBasedTraceIdRatio(0.5),
    sampling.ParentBased(sampling.ALWAYS_ON, remote_parent_not_sampled=sampling.ALWAYS_ON),
    Opinionated(),
]
CHANGES = [
    lambda span: span.set_attribute("list", [1, 2]),
    lambda span: span.set_attributes({"a1": "again", "more": b"bytes"}),
    lambda span: span.add_event("happened", {"what": "something"}, timestamp=5),
    lambda span: span.record_exception(KeyError("gone"), timestamp=6),
    lambda span: span.add_link(trace.SpanContext(1, 2, True), {"why": "because"}),
    lambda span: span.update_name("renamed"),
    lambda span: span.set_status(StatusCode.OK),
    lambda span: tracing.mark_failed(span, "timeout", "It took too long."),
]
# The long ones have lengths that take two and three bytes.
texts = st.text(max_size=8) | st.sampled_from(["é" * 70, "x" * 17_000])
values = texts | st.sampled_from([0, 1, True, False, 1.0, 0.25, -1, 2**63 - 1, 2**63, "\ud800"])
carriers = st.fixed_dictionaries(
    {},
    optional={
        "traceparent": st.builds(
            "{}-{:032x}-{:016x}-{}".format,
            st.sampled_from(["00", "00", "00", "01", "ff"]),
            st.sampled_from([0, 7, 2**128 - 1]),
            st.sampled_from([0, 9, 2**64 - 1]),
            st.sampled_from(["00", "01", "01", "02", "03", "11", "0A", "01 ", "01\n", "01-x"]),
        ),
        "tracestate": st.sampled_from(["a=1,b=2", "not valid"]),
        "baggage": st.just("user=ada%20l"),
    },
)


def attributes(letter):
    return st.dictionaries(st.sampled_from([f"{letter}{n}" for n in range(3)]), values)


# Each span of a plan is started inside the one before it.
plans = st.lists(
    st.tuples(
        st.builds(Shape, texts, st.sampled_from(SpanKind), attributes("a")),
        attributes("b"),
        attributes("c"),
        st.none() | carriers,
        st.just([]) | st.lists(st.sampled_from(CHANGES), max_size=3),
    ),
    min_size=1,
    max_size=4,
)
limits = st.just({}) | st.dictionaries(
    st.sampled_from(
        ["ATTRIBUTE_COUNT", "SPAN_ATTRIBUTE_COUNT", "ATTRIBUTE_VALUE_LENGTH", "SPAN_EVENT_COUNT"]
    ).map("OTEL_{}_LIMIT".format),
    st.sampled_from(["0", "1", "4"]),
)


class Kept(SimpleSpanProcessor):
    def __init__(self):
        super().__init__(InMemorySpanExporter())

    @property
    def spans(self):
        return self.span_exporter.get_finished_spans()


class SameIds(RandomIdGenerator):
    ids = None

    def generate_trace_id(self):
        return int.from_bytes(self.ids.trace)

    def generate_span_id(self):
        return int.from_bytes(self.ids.span)


def parts(*requests):
    """Each span with its resource and scope, however the spans were grouped."""
    return {
        span.span_id: (outer.resource, outer.schema_url, inner.scope, inner.schema_url, span)
        for request in requests
        for outer in request.resource_spans
        for inner in outer.scope_spans
        for span in inner.spans
    }


def play_both(plan, tracer, ids):
    """Make each span in our way, and its twin with the SDK alone."""
    with contextlib.ExitStack() as stack:
        within = Context()
        for shape, first, later, parent, changes in plan:
            ours = stack.enter_context(tracing.shaped(shape, first, parent))
            ids.ids = ours.ids
            if parent is not None:
                within = propagation.W3C.extract(parent, Context())
            at_start = shape.attributes | first
            twin = tracer.start_span(shape.name, within, shape.kind, at_start, (), ours.start_time)
            within = trace.set_span_in_context(twin, within)
            assert tracing.carrier({}) == propagation.fields_of(within)
            assert ours.is_recording() == twin.is_recording()
            for change in changes:
                change(trace.get_current_span())
                change(twin)
            tracing.note(ours, later)
            twin.set_attributes(later)
            for span in ours, twin:
                stack.callback(span.end, ours.start_time + 1000)


@seeded
@given(plans, st.sampled_from(SAMPLERS), limits, st.integers(0, 1000))
def test_what_is_sent_is_what_the_sdk_would_send(plan, sampler, limits, seed):
    random.seed(seed)
    with mock.patch.dict(os.environ, limits):
        light = LightProvider(sampler, RESOURCE)
        sdk = TracerProvider(sampler, RESOURCE, False, id_generator=(ids := SameIds()))
    sdk.add_span_processor(expected := Kept())
    light.export_through(batches := BatchSpanProcessor(queued := InMemorySpanExporter()))
    with mock.patch.object(tracing, "_provider", light):
        play_both(plan, sdk.get_tracer("toolbus", __version__), ids)
    batches.shutdown()

    noted = [span for span in queued.get_finished_spans() if type(span) is LightSpan]
    full = [span for span in queued.get_finished_spans() if type(span) is not LightSpan]
    encoded, left = light_encoding.encode(noted, light)
    rest = encode_spans([*full, *map(light.readable, left)])
    wanted = parts(encode_spans(expected.spans))
    assert parts(ExportTraceServiceRequest.FromString(encoded), rest) == wanted
    assert parts(encode_spans([*full, *map(light.readable, noted)])) == wanted


def test_equal_values_of_different_types_stay_apart():
    provider, shape = LightProvider(sampling.ALWAYS_ON, RESOURCE), Shape("ours")
    spans = [provider.start(shape, {"a": value}, Context(), None) for value in (1, True, 1.0)]
    encoded, _ = light_encoding.encode(spans, provider)
    assert ExportTraceServiceRequest.FromString(encoded) == encode_spans(
        [*map(provider.readable, spans)]
    )


@pytest.fixture
def export_with(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with contextlib.ExitStack() as stack:

        def start(env, *exporters):
            for name, value in env.items():
                monkeypatch.setenv(name, value)
            provider = tracer_provider("test", exporters)
            stack.callback(provider.shutdown)
            monkeypatch.setattr(tracing, "_provider", provider)
            return provider

        yield start


@pytest.mark.parametrize(
    ("receiver", "exporter"), [(Collector, "otlp_proto_http"), (GrpcCollector, "otlp_proto_grpc")]
)
def test_otlp_takes_light_spans_without_the_sdks_form(export_with, receiver, exporter):
    """This pins the private names by which each exporter sends what is already encoded."""
    with receiver() as collector:
        provider = export_with(collector.env, exporter)
        with mock.patch.object(provider, "readable", side_effect=AssertionError):
            values = {"text": "é", "count": 1, "share": 0.5, "is_so": True}
            with tracing.span("ours", values):
                provider.get_tracer("tool").start_span("theirs").end()
            provider.force_flush()
    spans = {span.name: span for span in collector.spans}
    assert spans["ours"].attributes == values
    assert spans["theirs"].parent_id == spans["ours"].id


def test_zipkin_gets_light_spans_in_its_own_form(export_with):
    with Collector() as collector:
        collector.take_spans = collector.bodies.append
        url = f"{collector.env['OTEL_EXPORTER_OTLP_ENDPOINT']}/v1/traces"
        provider = export_with({"OTEL_EXPORTER_ZIPKIN_ENDPOINT": url}, "zipkin_json")
        with tracing.span("ours", {"a": 1}, SpanKind.CLIENT) as span:
            pass
        provider.force_flush()
    [sent] = json.loads(*collector.bodies)
    assert (sent["id"], sent["name"], sent["kind"]) == (span.ids.span.hex(), "ours", "CLIENT")
    assert sent["tags"]["a"] == "1"


def test_light_spans_go_straight_into_the_sdks_queue(export_with):
    """This pins `_batch_processor.emit`."""
    assert [queue.__name__ for queue in export_with({}, "console").queues] == ["emit"]


def test_an_exporter_without_the_private_names_gets_the_sdks_form(export_with):
    kept = InMemorySpanExporter()
    with mock.patch.object(light_export.exporters, "build", return_value=kept):
        provider = export_with({}, "otlp_proto_http", "otlp_proto_grpc")
    with tracing.span("ours", {"a": 1}):
        pass
    provider.force_flush()
    assert [dict(span.attributes) for span in kept.get_finished_spans()] == [{"a": 1}] * 2


@pytest.mark.parametrize(
    ("env", "sizes"),
    [({}, [2048, 512, 88]), ({"OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1024"}, [1024, 1024, 600])],
)
def test_requests_are_as_large_as_the_variables_say(export_with, env, sizes):
    with Collector() as collector:
        env = collector.env | env | {"OTEL_BSP_SCHEDULE_DELAY": "600000"}
        provider = export_with(env, "otlp_proto_http")
        for number in range(2048 + 600):
            with tracing.span("ours", {}) as span:
                if number >= 2048:
                    tracing.mark_failed(span, "timeout")
        provider.force_flush()
    requests = map(ExportTraceServiceRequest.FromString, collector.bodies)
    assert [len(parts(request)) for request in requests] == sizes


def test_spans_do_not_pile_up_behind_a_stuck_exporter(export_with):
    stuck, freed = InMemorySpanExporter(), threading.Event()
    stuck.export = lambda _: freed.wait(30)
    with mock.patch.object(light_export.exporters, "build", return_value=stuck):
        export_with({"OTEL_BSP_MAX_QUEUE_SIZE": "20"}, "console")
    alive = weakref.WeakSet()
    for _ in range(500):
        with tracing.span("ours", {}) as span:
            alive.add(span)
    count = len(alive)
    freed.set()
    assert 20 <= count <= 40


async def test_a_waiting_span_keeps_nothing_of_its_call(export_with):
    export_with({}).queues.append((waiting := []).append)

    class Payload:
        pass

    async def call(payload):
        context.attach(context.set_value("payload", payload))
        with tracing.span("ours", {}):
            pass

    gone = weakref.ref(payload := Payload())
    await asyncio.create_task(call(payload))
    del payload
    await asyncio.sleep(0)
    gc.collect()
    assert len(waiting) == 1 and gone() is None


def test_a_processor_that_a_tool_adds_sees_our_spans(export_with):
    provider = export_with({})
    provider.add_span_processor(theirs := Kept())
    theirs.on_start = lambda span, parent_context: span.set_attribute(
        "user", baggage.get_baggage("user", parent_context)
    )
    with tracing.span("ours", {"a": 1}, parent={"baggage": "user=ada"}):
        pass
    assert [dict(span.attributes) for span in theirs.spans] == [{"a": 1, "user": "ada"}]


def test_our_span_nests_under_a_tools_and_is_exported_once(export_with):
    provider = export_with({})
    provider.queues.append((ended := []).append)
    tracer = provider.get_tracer("tool")
    with tracer.start_as_current_span("theirs") as theirs, tracing.span("ours", {}) as ours:
        trace.get_current_span().end()
    ours.set_attribute("too", "late")
    [readable] = map(provider.readable, ended)
    assert (readable.name, readable.attributes) == (ours.name, {})
    assert (readable.context, readable.parent.span_id) == (ours.context, theirs.context.span_id)
