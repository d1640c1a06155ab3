"""What each `OTEL_*` value chooses, or what is said of it. Nothing here exports."""

import os
import re

import pytest
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from tests.rig import free_port
from toolbus.model.errors import SetupError
from toolbus.telemetry import exporters, provider, variables
from toolbus.telemetry.exporters import GRPC, HTTP, ZIPKIN

ENDPOINT, PROTOCOL = "EXPORTER_OTLP_ENDPOINT", "EXPORTER_OTLP_PROTOCOL"
URL = "http://collector.test"


@pytest.fixture
def given(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)

    def set_variables(values):
        for name, value in values.items():
            monkeypatch.setenv(f"OTEL_{name}", value)

    return set_variables


@pytest.mark.parametrize(
    ("values", "traces", "metrics"),
    [
        ({}, [], []),
        ({ENDPOINT: " ", "TRACES_EXPORTER": "", PROTOCOL: "grpc", "LOGS_EXPORTER": "otlp"}, [], []),
        ({ENDPOINT: URL, "TRACES_EXPORTER": " ", PROTOCOL: ""}, [HTTP], [HTTP]),
        ({ENDPOINT: URL, PROTOCOL: " gRPC\n"}, [GRPC], [GRPC]),
        ({ENDPOINT: URL, "EXPORTER_OTLP_TRACES_PROTOCOL": "grpc"}, [GRPC], [HTTP]),
        ({ENDPOINT: URL, PROTOCOL: "grpc", "EXPORTER_OTLP_METRICS_PROTOCOL": ""}, [GRPC], [GRPC]),
        ({"EXPORTER_OTLP_METRICS_ENDPOINT": URL}, [], [HTTP]),
        ({"EXPORTER_ZIPKIN_ENDPOINT": URL, ENDPOINT: URL}, [HTTP, ZIPKIN], [HTTP]),
        ({"TRACES_EXPORTER": "Console, OTLP,otlp,"}, ["console", HTTP], []),
        ({"TRACES_EXPORTER": "logging,console"}, ["console"], []),
        ({"TRACES_EXPORTER": "otlp_proto_grpc,zipkin"}, [GRPC, ZIPKIN], []),
        ({"METRICS_EXPORTER": "prometheus,console"}, [], ["console"]),
        ({ENDPOINT: URL, "TRACES_EXPORTER": "NONE", "METRICS_EXPORTER": "prometheus"}, [], []),
        ({ENDPOINT: URL, "SDK_DISABLED": " True ", PROTOCOL: "pigeon"}, [], []),
        ({ENDPOINT: URL, "SDK_DISABLED": "1"}, [HTTP], [HTTP]),
    ],
)
def test_the_exporters_that_are_chosen(given, values, traces, metrics):
    given(values)
    assert (exporters.chosen("traces"), exporters.chosen("metrics")) == (traces, metrics)


@pytest.mark.parametrize(
    ("signal", "values", "words"),
    [
        ("traces", {PROTOCOL: "http/json"}, "pip install opentelemetry-exporter-otlp-json-http"),
        ("traces", {"TRACES_EXPORTER": "otlp/stdout"}, "opentelemetry-exporter-otlp-json-file"),
        ("traces", {PROTOCOL: "http"}, "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf"),
        ("traces", {"TRACES_EXPORTER": "otlp,jaeger"}, "OTEL_TRACES_EXPORTER must be otlp"),
        ("metrics", {"METRICS_EXPORTER": "zipkin"}, "OTEL_METRICS_EXPORTER must be otlp"),
    ],
)
def test_an_exporter_that_cannot_be_had_is_named(given, signal, values, words):
    given({ENDPOINT: URL} | values)
    with pytest.raises(SetupError, match=re.escape(words)):
        exporters.chosen(signal)


def test_an_exporter_that_cannot_start_gets_a_sentence(given):
    url = f"http://127.0.0.1:{free_port()}"
    given({"EXPORTER_ZIPKIN_ENDPOINT": url, "EXPORTER_ZIPKIN_TIMEOUT": "soon"})
    with pytest.raises(SetupError, match=r"zipkin_json exporter of traces cannot start.*soon"):
        exporters.build("traces", ZIPKIN)


@pytest.mark.parametrize(
    ("name", "value", "usable", "words"),
    [
        ("PROPAGATORS", " B3 ,TraceContext,", "b3,tracecontext", None),
        ("PROPAGATORS", "None", "none", None),
        ("PROPAGATORS", "ottrace,baggage", "baggage", "install opentelemetry-propagator-ot-trace"),
        ("PROPAGATORS", "b4", None, "not 'b4'"),
        ("TRACES_SAMPLER", " Always_Off", "always_off", None),
        ("TRACES_SAMPLER", "", None, None),
        ("TRACES_SAMPLER", "parentbased_jaeger_remote", None, "installed package"),
        ("EXPERIMENTAL_RESOURCE_DETECTORS", "OS,nonesuch", "os", "not 'nonesuch'"),
        ("BSP_SCHEDULE_DELAY", "5s", None, "whole number"),
        ("BSP_MAX_QUEUE_SIZE", "100", "100", None),
        ("BSP_MAX_QUEUE_SIZE", "0", None, "whole number"),
        ("BSP_MAX_EXPORT_BATCH_SIZE", "4096", "4096", None),
        ("ATTRIBUTE_COUNT_LIMIT", "-1", None, "whole number"),
        ("SPAN_EVENT_COUNT_LIMIT", "0", "0", None),
    ],
)
def test_the_sdk_sees_what_it_can_take(given, caplog, name, value, usable, words):
    given({name: value})
    with variables.for_sdk():
        assert os.environ.get(f"OTEL_{name}") == usable
    assert os.environ[f"OTEL_{name}"] == value

    variables.warn_of_ignored()
    provider.tracer_provider("test", ["console"]).shutdown()
    assert [name in said and words in said for said in caplog.messages] == [True] * bool(words)


def test_the_sampler_and_the_resource_are_obeyed(given):
    given({"TRACES_SAMPLER": "TraceIdRatio ", "TRACES_SAMPLER_ARG": " 0.25", "SERVICE_NAME": " "})
    given({"RESOURCE_ATTRIBUTES": "team=a%20b", "EXPERIMENTAL_RESOURCE_DETECTORS": "Process"})
    built = provider.tracer_provider("test", [])
    assert built.sampler.rate == 0.25
    expected = {"service.name": "test", "team": "a b", "process.pid": os.getpid()}
    assert expected.items() <= dict(built.resource.attributes).items()


def test_the_sampler_of_another_package_is_used(given, tmp_path, monkeypatch):
    (tmp_path / "shy_sampler.py").write_text(
        "from opentelemetry.sdk.trace import sampling\n"
        "def make(argument): return getattr(sampling, argument)"
    )
    (folder := tmp_path / "shy-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: shy\nVersion: 1")
    (folder / "entry_points.txt").write_text("[opentelemetry_traces_sampler]\nshy=shy_sampler:make")
    monkeypatch.syspath_prepend(tmp_path)
    given({"TRACES_SAMPLER": "shy", "TRACES_SAMPLER_ARG": "ALWAYS_OFF"})
    assert provider.tracer_provider("test", []).sampler is ALWAYS_OFF
