"""Gets light spans out through any of the SDK's exporters."""

from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from toolbus.telemetry import exporters, light_encoding
from toolbus.telemetry.light_provider import LightProvider
from toolbus.telemetry.light_span import LightSpan

_SUCCESS = SpanExportResult.SUCCESS


class LightExporter(SpanExporter):
    def __init__(self, name: str, provider: LightProvider, sdk_batch: int) -> None:
        """The SDK's spans, which may hold tracebacks, leave at most `sdk_batch` to a request."""
        self._exporter: SpanExporter = exporters.build("traces", name)
        self._send = _sender(name, self._exporter)
        self._provider = provider
        self._sdk_batch = sdk_batch

    def export(self, spans: Sequence[Any]) -> SpanExportResult:
        light = [span for span in spans if type(span) is LightSpan]
        full = [span for span in spans if type(span) is not LightSpan]
        sent = []
        if self._send:
            encoded, light = light_encoding.encode(light, self._provider)
            if encoded:
                sent.append(self._send(encoded))
        full += map(self._provider.readable, light)
        for start in range(0, len(full), self._sdk_batch):
            sent.append(self._exporter.export(full[start : start + self._sdk_batch]) is _SUCCESS)
        return _SUCCESS if all(sent) else SpanExportResult.FAILURE

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _sender(name: str, exporter: Any) -> Callable[[bytes], bool] | None:
    """How an OTLP exporter sends a request that is already encoded, with its retries and all.

    Neither has a public way. With a release that lacks these names, spans only cost more.
    """
    if name == exporters.HTTP and hasattr(getattr(exporter, "_client", None), "export"):
        return lambda request: exporter._client.export(request).success
    if name == exporters.GRPC and (translate := getattr(exporter, "_translate_data", None)):
        parse = ExportTraceServiceRequest.FromString
        exporter._translate_data = lambda it: parse(it) if isinstance(it, bytes) else translate(it)
        return lambda request: exporter.export(request) is _SUCCESS
    return None
