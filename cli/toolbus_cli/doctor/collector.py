"""Sends an export with nothing in it to each destination that the `OTEL_*` variables name."""

import logging
import re
import ssl
from typing import Any

import httpx2
from opentelemetry.util.re import parse_env_headers

from toolbus.telemetry import exporters, provider, variables
from toolbus.telemetry.exporters import Signal
from toolbus_bridge.operations.metrics import pushing
from toolbus_cli.doctor.report import Area, origin_of

_VARIABLES = "Correct the OTEL_* variables; see docs/guides/tracing.md."
_CREDENTIALS = "Give its credentials in OTEL_EXPORTER_OTLP_HEADERS."
_ONLY_TRACES = "If it takes only traces, as Jaeger does, set OTEL_METRICS_EXPORTER=none."
# The exporters' own defaults, which hold only once a variable has chosen that exporter.
_OTLP = "http://localhost:4318"
_GRPC = "http://localhost:4317"
_ZIPKIN = "http://localhost:9411/api/v2/spans"


def check(area: Area, patience: float) -> None:
    with area.trying("traces", _VARIABLES):
        if names := exporters.chosen("traces"):
            provider.tracer_provider("toolbus-doctor", ()).shutdown()
        for name in names:
            _check_exporter(area, "traces", name, patience)
    with area.trying("metrics", _VARIABLES):
        pushing.interval()
        for name in exporters.chosen("metrics"):
            _check_exporter(area, "metrics", name, patience)
    if not area.findings:
        area.add("traces", "ok", "No OTEL_* variable names a collector, so nothing is exported.")
    with area.heeding("variables", _VARIABLES):
        variables.warn_of_ignored()


def _check_exporter(area: Area, signal: Signal, name: str, patience: float) -> None:
    with area.trying(signal, _VARIABLES):
        exporters.build(signal, name).shutdown()
        match name:
            case exporters.HTTP | exporters.JSON:
                _probe_otlp(area, signal, name == exporters.JSON, patience)
            case exporters.GRPC:
                _probe_grpc(area, signal, patience)
            case exporters.ZIPKIN:
                url = variables.given("OTEL_EXPORTER_ZIPKIN_ENDPOINT") or _ZIPKIN
                headers = {"Content-Type": "application/json"}
                _probe(area, signal, url, content=b"[]", headers=headers, timeout=patience)
            case "console":
                area.add(signal, "ok", f"The console exporter writes {signal} to stderr.")
            case _:
                area.add(signal, "unchecked", f"The {name} exporter of {signal} was not tried.")


def _given(signal: Signal, setting: str) -> str | None:
    return variables.given(exporters.otlp_variable(signal, setting)) or None


def _probe_grpc(area: Area, signal: Signal, patience: float) -> None:
    from opentelemetry.sdk.metrics.export import MetricsData

    where = origin_of(_given(signal, "ENDPOINT") or _GRPC)
    exporter = exporters.build(signal, exporters.GRPC, timeout=patience)
    codes: list[str] = []

    def note_status(record: logging.LogRecord) -> bool:
        codes.extend(re.findall(r"StatusCode\.(\w+)", record.getMessage()))
        return False

    # The exporter gives a failure's status only to its log, whose own filter drops some lines.
    filters = logging.getLogger("opentelemetry.exporter.otlp.proto.grpc.exporter").filters
    filters.insert(0, note_status)
    try:
        result = exporter.export([] if signal == "traces" else MetricsData([]))
    finally:
        filters.remove(note_status)
        exporter.shutdown()
    code = codes[0] if codes else result.name
    said = f"Cannot send {signal} to {where} over gRPC ({code})."
    if result.name == "SUCCESS":
        area.add(signal, "ok", f"{where} takes {signal} over gRPC.")
    elif code in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
        area.add(signal, "problem", said, _CREDENTIALS)
    elif code == "UNIMPLEMENTED" and signal == "metrics":
        area.add(signal, "warning", said, _ONLY_TRACES)
    else:
        fix = "Start the collector, or correct its URL: gRPC is on port 4317, and has TLS unless"
        area.add(signal, "problem", said, f"{fix} the URL starts with http://.")


def _probe_otlp(area: Area, signal: Signal, is_json: bool, patience: float) -> None:
    url = variables.given(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT")
    url = url or f"{(_given(signal, 'ENDPOINT') or _OTLP).rstrip('/')}/v1/{signal}"
    context = ssl.create_default_context(cafile=_given(signal, "CERTIFICATE"))
    if certificate := _given(signal, "CLIENT_CERTIFICATE"):
        context.load_cert_chain(certificate, _given(signal, "CLIENT_KEY"), password="")
    headers = dict(parse_env_headers(_given(signal, "HEADERS") or "", liberal=True))
    headers["content-type"] = "application/json" if is_json else "application/x-protobuf"
    empty = b"{}" if is_json else b""
    _probe(area, signal, url, content=empty, headers=headers, verify=context, timeout=patience)


def _probe(area: Area, signal: str, url: str, **request: Any) -> None:
    where = origin_of(url)
    try:
        status = httpx2.post(url, **request).status_code
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        # Its text could quote a header.
        said = f"Cannot send {signal} to {where} ({type(error).__name__})."
        fix = "Start the collector, or correct its http(s) URL. OTLP over HTTP is on port 4318."
        if where.endswith(":4317"):
            fix += " For port 4317, set OTEL_EXPORTER_OTLP_PROTOCOL=grpc."
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            fix = "Name its authority's PEM file in OTEL_EXPORTER_OTLP_CERTIFICATE."
        area.add(signal, "problem", said, fix)
        return
    said = f"{where} answers {signal} with HTTP {status}."
    if status < 300:
        area.add(signal, "ok", f"{where} takes {signal}.")
    elif status in (401, 403):
        area.add(signal, "problem", said, _CREDENTIALS)
    elif status == 404 and signal == "metrics":
        area.add(signal, "warning", said, _ONLY_TRACES)
    else:
        fix = f"Check the path: only OTEL_EXPORTER_OTLP_ENDPOINT gets /v1/{signal} added."
        area.add(signal, "problem", said, fix if status < 500 else "See the collector's log.")
