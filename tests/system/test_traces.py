"""A call is one trace, from its caller to the tool that serves it."""

import asyncio
import itertools
import json
import secrets
import sys

import pytest

from tests.rig import (
    FIXTURES,
    Process,
    error_kind,
    expect_traceback,
    free_port,
    info,
    text,
    wait_for,
)
from tests.rig.clients import MODERN
from tests.rig.services.collector import Collector, SilentCollector
from toolbus.model.names import lane_of

CALLER_SPAN = "00f067aa0ba902b7"
FALLBACK_SPANS = 9


def new_trace():
    trace_id = secrets.token_hex(16)
    return trace_id, {"traceparent": f"00-{trace_id}-{CALLER_SPAN}-01"}


def outline(spans, parent_id, depth=0):
    """The tree under `parent_id`, as indented lines. An orphan is missing from it."""
    for span in spans:
        if span.parent_id == parent_id:
            yield f"{'  ' * depth}{span.name} [{span.kind}, {span.service}]"
            yield from outline(spans, span.id, depth + 1)


def named(spans, start):
    return [span for span in spans if span.name.startswith(start)]


def mount(rig):
    return rig.write("mcp.json", {"mcpServers": {"upstream": rig.server("traced_server.py")}})


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def primary(collector, module_rig):
    return module_rig.worker("observed/traced_tools.py:primary", env=collector.env)


@pytest.fixture(scope="module")
def bridge(collector, module_rig, primary):
    env = collector.env | {"OTEL_SERVICE_NAME": "standby"}
    module_rig.worker(mount(module_rig), f"{FIXTURES}/observed/traced_tools.py:standby", env=env)
    bridge = module_rig.bridge(env=collector.env)
    return asyncio.run(bridge.offers("search", "search_cache", "upstream_meta"))


@pytest.mark.parametrize("place", ["meta", "headers"])
async def test_a_retried_call_that_falls_back_is_one_trace(bridge, collector, module_rig, place):
    trace_id, context = new_trace()
    result = await bridge.call("search", {"query": "refunds"}, **{place: context})
    assert (info(result)["served_by"], info(result)["trace_id"]) == ("search_cache", trace_id)

    spans = await collector.trace(trace_id, FALLBACK_SPANS)
    first, second = (
        f"{module_rig.namespace}.call.{lane_of('', tool)}.{tool}.0_0_0.any"
        for tool in ("search", "search_cache")
    )
    lines = list(outline(spans, CALLER_SPAN))
    assert len(lines) == len(spans)
    # A busy worker can miss its turn, and then waits twice in a row.
    assert [line for line, _ in itertools.groupby(lines)] == [
        "tools/call search [SERVER, toolbus-bridge]",
        f"  send {first} [PRODUCER, toolbus-bridge]",
        f"    process {first} [CONSUMER, toolbus-worker]",
        "      wait for a turn [INTERNAL, toolbus-worker]",
        "      execute_tool search [INTERNAL, toolbus-worker]",
        "      backoff [INTERNAL, toolbus-worker]",
        "      wait for a turn [INTERNAL, toolbus-worker]",
        "      execute_tool search [INTERNAL, toolbus-worker]",
        f"      send {second} [PRODUCER, toolbus-worker]",
        f"        process {second} [CONSUMER, standby]",
        "          execute_tool search_cache [INTERNAL, standby]",
    ]


async def test_spans_follow_the_mcp_and_messaging_conventions(bridge, collector):
    call = info(await bridge.call("search", {"query": "a private matter"}))
    spans = await collector.trace(call["trace_id"], FALLBACK_SPANS)

    (root,) = (span for span in spans if not span.parent_id)
    expected = {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": MODERN,
        "jsonrpc.request.id": "1",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "search",
    }
    assert expected.items() <= root.attributes.items()
    for span in named(spans, ("send ", "process ")):
        operation, subject = span.name.split()
        expected = {
            "messaging.system": "nats",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "messaging.destination.name": subject,
            "messaging.message.id": call["id"],
        }
        assert expected.items() <= span.attributes.items()
    keys = ("gen_ai.tool.name", "gen_ai.tool.call.id", "toolbus.attempt", "error.type")
    assert [tuple(map(span.attributes.get, keys)) for span in named(spans, "execute_tool")] == [
        ("search", call["id"], 1, "transient"),
        ("search", call["id"], 2, "transient"),
        ("search_cache", call["id"], 1, None),
    ]
    # The link failed, but the call did not.
    failed = [span for span in spans if span.has_failed]
    assert [span.name.split()[0] for span in failed] == ["process", "execute_tool", "execute_tool"]
    assert failed == [span for span in spans if "error.type" in span.attributes]
    assert "a private matter" not in repr(spans)


@pytest.mark.parametrize(("tool", "error_type"), [("refuse", "tool_error"), ("crash", "failed")])
async def test_an_error_marks_the_attempt_and_the_call(bridge, collector, tool, error_type):
    expect_traceback("KeyError: 'colour'")
    spans = await collector.trace(info(await bridge.call(tool))["trace_id"], 4)
    marked = named(spans, ("tools/call", "execute_tool"))
    assert [(s.has_failed, s.attributes["error.type"]) for s in marked] == [(True, error_type)] * 2


async def test_a_traceback_goes_to_the_trace_and_not_to_the_agent(bridge, collector):
    expect_traceback("KeyError: 'colour'")
    result = await bridge.call("crash")
    (attempt,) = named(await collector.trace(info(result)["trace_id"], 4), "execute_tool")
    assert "traced_tools.py" in attempt.events["exception"]["exception.stacktrace"]
    assert "traced_tools.py" not in json.dumps(result)


async def test_a_refused_call_is_traced(bridge, collector):
    result = await bridge.call("search", {"query": 7})
    (span,) = await collector.trace(info(result)["trace_id"], 1)
    assert span.attributes["error.type"] == error_kind(result) == "validation"


async def test_meta_wins_over_the_header(bridge):
    trace_id, context = new_trace()
    result = await bridge.call("chatty", {"words": "hi"}, meta=context, headers=new_trace()[1])
    assert info(result)["trace_id"] == trace_id


@pytest.mark.parametrize("traceparent", ["nonsense", f"00-{'0' * 32}-{CALLER_SPAN}-01", 7])
async def test_a_malformed_traceparent_starts_a_new_trace(bridge, collector, traceparent):
    result = await bridge.call("chatty", {"words": "hi"}, meta={"traceparent": traceparent})
    spans = await collector.trace(info(result)["trace_id"], 4)
    assert len(list(outline(spans, ""))) == len(spans) == 4


async def test_the_trace_goes_on_into_a_mounted_server(bridge, collector):
    trace_id, context = new_trace()
    rest = {"tracestate": "vendor=1", "baggage": "tenant=acme"}
    received = json.loads(text(await bridge.call("upstream_meta", meta=context | rest)))

    spans = await collector.trace(trace_id, 5)
    assert list(outline(spans, CALLER_SPAN))[3:] == [
        "      execute_tool upstream_meta [INTERNAL, standby]",
        "        tools/call meta [CLIENT, standby]",
    ]
    (client,) = named(spans, "tools/call meta")
    assert received["traceparent"] == f"00-{trace_id}-{client.id}-01"
    assert received["tracestate"] == "vendor=1" and "acme" not in json.dumps(received)


@pytest.mark.parametrize("tool", ["chatty", "chatty_thread"])
async def test_a_tools_own_log_line_carries_the_ids(bridge, primary, tool):
    call = info(await bridge.call(tool, {"words": "hello"}))
    assert f"The tool says hello. call_id={call['id']} trace_id={call['trace_id']}\n" in primary.log


async def test_our_log_lines_carry_the_ids(bridge, primary):
    call = info(await bridge.call("search", {"query": "refunds"}))
    ids = f" call_id={call['id']} trace_id={call['trace_id']}"
    lines = "\n".join(line for line in primary.log.splitlines() if line.endswith(ids))
    for words in ("Attempt 1 of search", "Attempt 2 of search", "Handing over"):
        assert words in lines


async def test_untraced_processes_pass_the_context_through(rig):
    worker = rig.worker("observed/traced_tools.py:primary", mount(rig))
    bridge = await rig.bridge().offers("chatty", "upstream_meta")
    trace_id, context = new_trace()

    for place in ("meta", "headers"):
        result = await bridge.call("upstream_meta", **{place: context})
        assert json.loads(text(result))["traceparent"] == context["traceparent"]
    call = info(await bridge.call("chatty", {"words": "hi"}, meta=context))
    assert f"call_id={call['id']} trace_id={trace_id}\n" in worker.log

    result = await bridge.call("upstream_meta")
    assert "traceparent" not in json.loads(text(result))
    assert "trace_id" not in info(result)


@pytest.mark.parametrize("is_traced", [False, True])
async def test_baggage_reaches_no_mounted_server(rig, collector, is_traced):
    rig.env |= collector.env if is_traced else {}
    command = [sys.executable, FIXTURES / "servers/traced_server.py", port := free_port()]
    rig.adopt(Process(command, rig.folder / "http.log"))
    servers = {"stdio": rig.server("traced_server.py"), "http": {"url": f"http://127.0.0.1:{port}"}}
    rig.worker(rig.write("mcp.json", {"mcpServers": servers}))
    bridge = await rig.bridge().offers("stdio_meta", "http_meta")
    trace_id, context = new_trace()
    for tool, place in itertools.product(("stdio_meta", "http_meta"), ("meta", "headers")):
        received = text(await bridge.call(tool, **{place: context | {"baggage": "user=ada"}}))
        assert trace_id in received and "user=ada" not in received


async def test_a_collector_that_never_answers_holds_up_neither_calls_nor_the_exit(rig):
    with SilentCollector() as collector:
        # Small, so that the calls below overflow the queue of spans.
        sizes = {"OTEL_BSP_MAX_QUEUE_SIZE": "8", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "8"}
        worker = rig.worker("observed/traced_tools.py:primary", env=collector.env | sizes)
        bridge = await rig.bridge(env=collector.env | sizes).offers("chatty")
        await bridge.call("chatty", {"words": "first"})
        await wait_for(lambda: collector.waiting() == 2)

        for words in map(str, range(20)):
            assert text(await bridge.call("chatty", {"words": words})) == words
        assert collector.waiting() == 2
        assert await asyncio.gather(worker.stop(), bridge.stop()) == [0, 0]
