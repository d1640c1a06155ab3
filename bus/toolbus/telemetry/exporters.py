"""Which exporters the `OTEL_*` variables choose for a signal, and building them."""

import contextlib
import sys
from typing import Any, Literal

from toolbus.model.errors import RefusedValueError, SetupError
from toolbus.telemetry import variables

Signal = Literal["traces", "metrics"]

# An exporter goes by the name of its entry point, which is not always the specification's name.
HTTP, JSON, GRPC, ZIPKIN = "otlp_proto_http", "otlp_json_http", "otlp_proto_grpc", "zipkin_json"
OTLP = {"http/protobuf": HTTP, "http/json": JSON, "grpc": GRPC}
_ENTRY_POINTS = {"zipkin": ZIPKIN, "logging": "console", "otlp/stdout": "otlp_json_file"}
_PACKAGES = {
    GRPC: "opentelemetry-exporter-otlp-proto-grpc",
    JSON: "opentelemetry-exporter-otlp-json-http",
    ZIPKIN: "opentelemetry-exporter-zipkin-json",
    "otlp_json_file": "opentelemetry-exporter-otlp-json-file",
}


def otlp_variable(signal: Signal, setting: str) -> str:
    """The signal's own variable if that is set, and otherwise the one for all signals."""
    own = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{setting}"
    return own if variables.given(own) else f"OTEL_EXPORTER_OTLP_{setting}"


def chosen(signal: Signal) -> list[str]:
    """Those that are named, or else those that have an endpoint. Raises SetupError."""
    if variables.given("OTEL_SDK_DISABLED").lower() == "true":
        return []
    endpoints = {"otlp": otlp_variable(signal, "ENDPOINT")}
    if signal == "traces":
        endpoints["zipkin"] = "OTEL_EXPORTER_ZIPKIN_ENDPOINT"
    names = variables.names(f"OTEL_{signal.upper()}_EXPORTER")
    names = names or [name for name, endpoint in endpoints.items() if variables.given(endpoint)]
    # /metrics is always served, so "prometheus" asks for nothing more.
    idle = ("none", "prometheus") if signal == "metrics" else ("none",)
    return list(dict.fromkeys(_installed(signal, name) for name in names if name not in idle))


def _installed(signal: Signal, name: str) -> str:
    variable, exporter = f"OTEL_{signal.upper()}_EXPORTER", _ENTRY_POINTS.get(name, name)
    if name == "otlp":
        variable = otlp_variable(signal, "PROTOCOL")
        name = variables.given(variable).lower() or "http/protobuf"
        if name not in OTLP:
            requirement = f"{variable} must be http/protobuf, http/json or grpc"
            raise RefusedValueError(requirement, repr(name))
        exporter = OTLP[name]
    if variables.plugin(f"{signal}_exporter", exporter):
        return exporter
    if exporter in _PACKAGES and (signal, exporter) != ("metrics", ZIPKIN):
        raise SetupError(f"Exporting {signal} by {name} needs `pip install {_PACKAGES[exporter]}`.")
    usual = f"otlp, {'zipkin' if signal == 'traces' else 'prometheus'}, console, none"
    raise RefusedValueError(f"{variable} must be {usual} or an installed exporter", repr(name))


def build(signal: Signal, name: str, **options: Any) -> Any:
    """An exporter that was `chosen`. One that prints gets stderr, as stdout may carry MCP."""
    entry_point = variables.plugin(f"{signal}_exporter", name)
    assert entry_point
    if name == "console":
        options["out"] = sys.stderr
    if name == GRPC and variables.names(otlp_variable(signal, "COMPRESSION")) == ["none"]:
        options["compression"] = 0  # This exporter refuses the specification's word for it.
    try:
        with variables.for_sdk(), contextlib.redirect_stdout(sys.stderr):
            return entry_point.load()(**options)
    except Exception as error:
        said = f"{type(error).__name__}: {error}"
        raise SetupError(f"The {name} exporter of {signal} cannot start ({said}).") from None
