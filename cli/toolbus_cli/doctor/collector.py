"""Sends an export with nothing in it to each destination that the `OTEL_*` variables name."""

import os
import ssl
from typing import Any

import httpx2
from opentelemetry.util.re import parse_env_headers

from toolbus.telemetry import tracing
from toolbus_bridge.operations.metrics import pushing
from toolbus_cli.doctor.report import Area, origin_of

_VARIABLES = "Correct the OTEL_* variables; see docs/guides/tracing.md."
# The exporters' own defaults, which hold only once a variable has chosen that exporter.
_OTLP = "http://localhost:4318"
_ZIPKIN = "http://localhost:9411/api/v2/spans"


def check(area: Area, patience: float) -> None:
    for name in tracing.exporter_names():
        with area.trying("traces", _VARIABLES):
            tracing.exporter(name).shutdown()
            if name == "otlp":
                _probe_otlp(area, "traces", patience)
            else:
                url = os.environ.get("OTEL_EXPORTER_ZIPKIN_ENDPOINT") or _ZIPKIN
                headers = {"Content-Type": "application/json"}
                _probe(area, "traces", url, content=b"[]", headers=headers, timeout=patience)
    with area.trying("metrics", _VARIABLES):
        if pushing.interval() is not None:
            _probe_otlp(area, "metrics", patience)
    if not area.findings:
        area.add("traces", "ok", "No OTEL_* variable names a collector, so nothing is exported.")


def _probe_otlp(area: Area, signal: str, patience: float) -> None:
    def own(name: str) -> str | None:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}") or None

    def given(name: str) -> str | None:
        return own(name) or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") or None

    url = own("ENDPOINT") or f"{(given('ENDPOINT') or _OTLP).rstrip('/')}/v1/{signal}"
    context = ssl.create_default_context(cafile=given("CERTIFICATE"))
    if certificate := given("CLIENT_CERTIFICATE"):
        context.load_cert_chain(certificate, given("CLIENT_KEY"), password="")
    headers = dict(parse_env_headers(given("HEADERS") or "", liberal=True))
    headers["content-type"] = "application/x-protobuf"
    _probe(area, signal, url, content=b"", headers=headers, verify=context, timeout=patience)


def _probe(area: Area, signal: str, url: str, **request: Any) -> None:
    where = origin_of(url)
    try:
        status = httpx2.post(url, **request).status_code
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        # Its text could quote a header.
        said = f"Cannot send {signal} to {where} ({type(error).__name__})."
        fix = "Start the collector, or correct its http(s) URL. OTLP over HTTP is on port 4318."
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            fix = "Name its authority's PEM file in OTEL_EXPORTER_OTLP_CERTIFICATE."
        area.add(signal, "problem", said, fix)
        return
    said = f"{where} answers {signal} with HTTP {status}."
    if status < 300:
        area.add(signal, "ok", f"{where} takes {signal}.")
    elif status in (401, 403):
        area.add(signal, "problem", said, "Give its credentials in OTEL_EXPORTER_OTLP_HEADERS.")
    elif status == 404 and signal == "metrics":
        fix = "If it takes only traces, as Jaeger does, set OTEL_METRICS_EXPORTER=none."
        area.add(signal, "warning", said, fix)
    else:
        fix = f"Check the path: only OTEL_EXPORTER_OTLP_ENDPOINT gets /v1/{signal} added."
        area.add(signal, "problem", said, fix if status < 500 else "See the collector's log.")
