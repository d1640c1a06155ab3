"""Real processes under the `OTEL_*` variables that platforms set for every program."""

import asyncio
import json
import secrets

import pytest

from tests.rig import FIXTURES, expect_traceback, info, text, wait_for
from tests.rig.services.grpc_collector import GrpcCollector

CALLER_SPAN = "00f067aa0ba902b7"
TOKEN = "the-token-of-ada"


@pytest.fixture(scope="module")
def collector():
    with GrpcCollector() as collector:
        yield collector


@pytest.fixture(scope="module")
def bridge(module_rig, collector):
    rig = module_rig
    rig.config(f'callers.ada = {{ tokens = ["{TOKEN}"], roles = ["operator"] }}')
    # Apart from the protocol and the last two, these are what the Kubernetes operator injects.
    env = collector.env | {
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_METRICS_EXPORTER": "otlp",
        "OTEL_LOGS_EXPORTER": "otlp",
        "OTEL_PROPAGATORS": "b3,jaeger",
        "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": "1",
        "OTEL_RESOURCE_ATTRIBUTES": "k8s.namespace.name=tools,k8s.pod.name=bus-0",
        "OTEL_RESOURCE_ATTRIBUTES_POD_NAME": "bus-0",
        "OTEL_METRIC_EXPORT_INTERVAL": "500",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "none",
    }
    mount = rig.write("mcp.json", {"mcpServers": {"upstream": rig.server("traced_server.py")}})
    rig.worker(mount, f"{FIXTURES}/observed/careless_tools.py:tools", env=env)
    return asyncio.run(rig.bridge(env=env, token=TOKEN).offers("upstream_meta", "login"))


async def test_a_b3_header_gives_one_trace_that_says_who_called(bridge, collector):
    trace_id = secrets.token_hex(16)
    headers = bridge.headers | {"B3": f"{trace_id}-{CALLER_SPAN}-1"}
    result = await bridge.call("upstream_meta", meta={"uberctx-user": "bob"}, headers=headers)
    assert info(result)["trace_id"] == trace_id

    spans = await collector.trace(trace_id, 5)
    assert [span.parent_id for span in spans] == [CALLER_SPAN, *(span.id for span in spans[:-1])]
    assert [(s.name.split()[0], s.service, s.attributes.get("enduser.id")) for s in spans] == [
        ("tools/call", "toolbus-bridge", "ada"),
        ("send", "toolbus-bridge", "ada"),
        ("process", "toolbus-worker", "ada"),
        ("execute_tool", "toolbus-worker", "ada"),
        ("tools/call", "toolbus-worker", None),
    ]
    received = json.loads(text(result))
    assert received["b3"] == f"{trace_id}-{spans[-1].id}-1"
    assert received.keys() == {"b3", "uber-trace-id", "progressToken"}


async def test_what_goes_over_grpc_is_masked_and_has_the_metrics(bridge, collector):
    expect_traceback("KeyError: ...")
    result = await bridge.call("login", {"how": "bug", "word": "hunter2-hunter2"})
    spans = await collector.trace(info(result)["trace_id"], 5)
    assert any(span.name.startswith("use ***") for span in spans)

    def counted():
        calls = collector.metrics.get("toolbus_calls")
        return calls and "login" in str(calls)

    await wait_for(counted)
    assert not any(b"hunter2" in body for body in collector.bodies)
    assert all(b"bus-0" in body for body in collector.bodies if body)
