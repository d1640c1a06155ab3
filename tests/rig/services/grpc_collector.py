"""An OTLP/gRPC receiver on loopback, with grpcio's server and OpenTelemetry's own stubs."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.rig.services.collector import Exports, exporting_to

TOKEN = "let-me-in"


class GrpcCollector(Exports):
    """A process with `env` in its environment exports here. Others lack the token."""

    def __init__(self, takes_metrics=True):
        super().__init__()
        self._server = grpc.server(ThreadPoolExecutor(2))
        spans = self._service(self.take_spans, trace_service_pb2.ExportTraceServiceResponse)
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(spans, self._server)
        if takes_metrics:
            response = metrics_service_pb2.ExportMetricsServiceResponse
            metrics = self._service(self.take_metrics, response)
            metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(metrics, self._server)
        self.env = exporting_to(self._server.add_insecure_port("127.0.0.1:0")) | {
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
            "OTEL_EXPORTER_OTLP_HEADERS": f"x-token={TOKEN}",
        }

    def _service(self, take, response):
        def export(request, context):
            if ("x-token", TOKEN) not in context.invocation_metadata():
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "Who are you?")
            take(request.SerializeToString())
            return response()

        return SimpleNamespace(Export=export)

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()
