"""Commands under `OTEL_*` variables that only a new interpreter obeys, which makes them slow."""

import asyncio
import json

import pytest
from mcp import Client

from tests.rig import FIXTURES, TOOLBUS, free_port, info
from tests.rig.clients import modern
from tests.rig.processes import clean_environment
from tests.rig.services.grpc_collector import GrpcCollector
from tests.rig.setups.doctor import doctor

TOKEN = "the-token-of-ada"
CONSOLE = {
    "OTEL_TRACES_EXPORTER": "console",
    "OTEL_METRICS_EXPORTER": "console",
    "OTEL_LOGS_EXPORTER": "console",
}
UNUSABLE = {
    "OTEL_PROPAGATORS": "TraceContext, ottrace,",
    "OTEL_TRACES_SAMPLER": "jaeger_remote",
    "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "many",
    "OTEL_BSP_SCHEDULE_DELAY": "",
}


@pytest.fixture(scope="module")
def bridge(module_rig):
    rig = module_rig
    rig.config(f'callers.ada = {{ tokens = ["{TOKEN}"], roles = ["operator"] }}')
    mount = rig.write("mcp.json", {"mcpServers": {"upstream": rig.server("traced_server.py")}})
    rig.worker(mount, f"{FIXTURES}/observed/careless_tools.py:tools")
    return asyncio.run(rig.bridge(token=TOKEN).offers("upstream_meta", "login"))


@pytest.fixture
def collector():
    with GrpcCollector() as collector:
        yield collector


async def test_logs_stay_masked_under_auto_instrumentation(rig):
    rig.write(
        "sitecustomize.py",
        "import logging\n"
        "from opentelemetry import trace\n"
        "from opentelemetry.sdk.trace import TracerProvider\n"
        "logging.basicConfig(level='DEBUG')\n"
        "trace.set_tracer_provider(TracerProvider())",
    )
    env = CONSOLE | {"PYTHONPATH": str(rig.folder)}
    worker = rig.worker("observed/careless_tools.py:tools", "--log-level", "debug", env=env)
    await (await rig.bridge().offers("login")).call("login", {"how": "", "word": "hunter2-hunter2"})
    await worker.logged("Signing in with '***")
    assert "hunter2" not in worker.log and "not in those of tools" in worker.log


async def test_the_doctor_tries_grpc_and_names_what_is_ignored(rig, collector):
    found = await doctor(rig, env=collector.env | {"OTEL_PROPAGATORS": "b3,ottrace"})
    assert found.says("collector", "ok", "takes traces over gRPC")
    assert found.says("collector", "ok", "takes metrics over gRPC")
    assert found.says("collector", "warning", "pip install opentelemetry-propagator-ot-trace")

    with GrpcCollector(takes_metrics=False) as other:
        found = await doctor(rig, env=other.env | {"OTEL_EXPORTER_OTLP_TRACES_HEADERS": "a=b"})
    assert found.says("collector", "problem", "OTEL_EXPORTER_OTLP_HEADERS")
    assert found.says("collector", "warning", "OTEL_METRICS_EXPORTER=none")

    nobody = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    env = collector.env | nobody | {"OTEL_METRICS_EXPORTER": "console"}
    found = await doctor(rig, "--timeout", "1", env=env)
    assert found.says("collector", "problem", "UNAVAILABLE")
    assert found.says("collector", "ok", "metrics to stderr")


async def test_client_commands_take_no_notice(bridge, module_rig):
    env = CONSOLE | UNUSABLE | {"OTEL_EXPORTER_OTLP_PROTOCOL": "pigeon", "TOOLBUS_TOKEN": TOKEN}
    called = await module_rig.run("call", "login", '{"how": ""}', "--url", bridge.url, env=env)
    assert called == (0, "None  \n", "")
    _, printed, said = await module_rig.run("status", "--json", "--url", bridge.url, env=env)
    assert json.loads(printed) and said == ""

    relay = module_rig.stdio("connect", bridge.url)
    relay.env |= env
    async with Client(relay) as client:
        assert not (await client.call_tool("upstream_meta")).is_error
    assert (module_rig.folder / "stdio.log").read_text() == ""


async def test_the_console_exporter_stays_out_of_a_bridges_stdout(bridge, module_rig):
    with (log := module_rig.folder / "console.log").open("wb") as stderr:
        process = await asyncio.create_subprocess_exec(
            *(*TOOLBUS, "bridge", "--stdio", *module_rig.options),
            env=clean_environment() | CONSOLE | UNUSABLE,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=stderr,
        )
    try:
        request = modern("tools/call", {"name": "upstream_meta"})[1]
        process.stdin.write(json.dumps(request).encode() + b"\n")
        answer = json.loads(await process.stdout.readline())
    finally:
        process.stdin.close()
    # The last exports come once the MCP SDK no longer guards stdout.
    assert (await process.stdout.read(), await process.wait()) == (b"", 0)
    said = log.read_text()
    assert f'"trace_id": "0x{info(answer["result"])["trace_id"]}"' in said
    assert '"name": "toolbus_call_duration_seconds"' in said
    assert said.count("It is ignored.") == 3 and "Traceback" not in said
