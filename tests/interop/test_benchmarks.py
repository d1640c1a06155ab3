"""The benchmarks' instruments: what they count, and what they refuse to count."""

import json
import sys
from xml.etree import ElementTree

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import StatusCode

from benchmarks import broker_limits
from benchmarks.footprint import installed_with
from benchmarks.harness import chart
from benchmarks.harness.brokers import DEFAULT, DURABLE, bus_on
from benchmarks.harness.client import LEGACY, MODERN, Scenario, WrongReplyError, check_echo
from benchmarks.harness.replay import LEDGER
from benchmarks.harness.rounds import Figures, measure, wait_for_answer
from benchmarks.harness.setups import QUICK_SERVER, running
from benchmarks.harness.targets import Row


def reply(request_id=7, text="hello", **more):
    result = {"content": [{"type": "text", "text": text}], **more}
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "result": result}).encode()


@pytest.mark.parametrize(
    "body",
    [
        reply(request_id=8),
        reply(text="hullo"),
        reply(isError=True),
        b'{"jsonrpc": "2.0", "id": 7, "error": {"code": -32602, "message": "hello"}}',
        b"event: message\ndata: %b\n\n" % reply(text="hullo"),
        b"",
    ],
)
def test_only_the_echo_of_the_call_counts(body):
    check_echo(reply(isError=False), 7, "hello")
    check_echo(b"event: message\ndata: %b\n\n" % reply(), 7, "hello")
    with pytest.raises(WrongReplyError):
        check_echo(body, 7, "hello")


async def test_the_quick_server_suits_the_official_client():
    async with Client(StdioServerParameters(command=sys.executable, args=QUICK_SERVER)) as client:
        (tool,) = (await client.list_tools()).tools
        assert tool.annotations.read_only_hint
        assert (await client.call_tool(tool.name, {"text": "a\nb"})).content[0].text == "a\nb"
        assert (await client.call_tool(tool.name, {"text": 1})).is_error


@pytest.fixture(scope="module", params=["mount", "quick mount"])
def mount(request):
    with running(request.param) as setup:
        wait_for_answer(setup, Scenario("Ready"))
        yield setup


@pytest.mark.parametrize("protocol", [MODERN, LEGACY])
def test_a_round_makes_as_many_calls_as_asked(mount, protocol):
    before = mount.answered
    scenario = Scenario("Large", protocol=protocol, connections=4, text_bytes=100_000, calls=10)
    measure(mount, scenario, seconds=0)
    assert mount.answered - before == 10


def test_a_refused_call_ends_the_round(mount):
    with pytest.raises(WrongReplyError, match="missing"):
        measure(mount, Scenario("Refused", tool="missing", connections=4), seconds=60)


def test_the_cpu_of_a_mounted_server_is_counted_apart(mount):
    spent = mount.cpu_seconds_by_role()
    assert spent.keys() == {"broker", "bridge", "worker", "server"}
    assert spent["server"] > 0


def test_the_sink_counts_the_spans_that_did_not_fail():
    with running("sink") as sink:
        url = f"http://127.0.0.1:{sink.port}/v1/traces"
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(url)))
        tracer = provider.get_tracer("test")
        for name in ("send a", "send b", "process a"):
            tracer.start_span(name).end()
        with tracer.start_as_current_span("process b") as failed:
            failed.set_status(StatusCode.ERROR)
        provider.shutdown()
        assert httpx2.get(url, trust_env=False).json() == {"send": 2, "process": 1}


def test_a_cluster_whose_streams_lack_their_replicas_is_refused():
    with pytest.raises(ValueError, match="is on 2 of the nodes"), bus_on(DURABLE[-1]) as bus:
        wait_for_answer(bus, Scenario("Ready"))
        config = broker_limits.ask(bus, f"STREAM.INFO.{LEDGER}")["config"]
        config |= {"name": "fewer", "subjects": ["fewer"], "num_replicas": 2}
        broker_limits.ask(bus, "STREAM.CREATE.fewer", config)


def test_replayed_calls_are_counted_as_the_broker_stores_them():
    with broker_limits.streams_of_a_bus(DEFAULT) as (bus, replay):

        def added(stream, case):
            before = broker_limits.state_of(bus, stream)
            broker_limits.measure(bus, case, seconds=60, most=100 * case.calls_at_a_time)
            after = broker_limits.state_of(bus, stream)
            return [after[key] - before[key] for key in ("last_seq", "messages")]

        case, pulled = broker_limits.Case, replay.calls_of_a_pull
        assert added(LEDGER, case("", replay.ledger)) == [200, 100]
        assert added(LEDGER, case("", replay.ledger_with_removal)) == [200, 0]
        queue = case("", replay.queue, (), pulled, replay.queue_stream)
        assert added(replay.queue_stream, queue) == [100 * pulled, 0]
        replay.endings.appendleft(10**9)
        with pytest.raises(ValueError, match="no message found"):
            added(LEDGER, case("", replay.ledger_with_removal))


def test_the_base_install_has_indirect_packages_and_no_extras():
    packages = installed_with("toolbus")
    assert packages >= {"toolbus", "mcp", "pydantic-core"}
    assert not packages & {"playwright", "psycopg", "nkeys", "pytest"}


def test_the_bars_of_the_chart_are_to_scale():
    sides = {"bus": Figures(3000, 1, 1, 1, 1, {}), "direct": Figures(1000, 1, 1, 1, 1, {})}
    picture = ElementTree.fromstring(chart.draw([Row("A & B", "", "", True, sides)], "caption"))
    bus, direct = (int(each.get("width")) for each in picture.findall("{*}rect"))
    assert bus == 3 * direct
    assert {"A & B", "1,000 direct"} <= set(picture.itertext())
