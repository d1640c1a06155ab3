"""OTLP/HTTP receivers on loopback: one that keeps spans and metrics, and one that never answers."""

import contextlib
import socket
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.rig.processes import wait_for

WAIT = "wait for a turn"


@dataclass
class Span:
    trace_id: str
    id: str
    parent_id: str
    name: str
    kind: str
    service: str
    start: int
    attributes: dict
    events: dict
    has_failed: bool


def _table(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


def _decode(body):
    for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
        for span in (span for scope in batch.scope_spans for span in scope.spans):
            yield Span(
                trace_id=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent_id=span.parent_span_id.hex(),
                name=span.name,
                kind=span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
                service=_table(batch.resource.attributes)["service.name"],
                start=span.start_time_unix_nano,
                attributes=_table(span.attributes),
                events={event.name: _table(event.attributes) for event in span.events},
                has_failed=span.status.code == span.status.STATUS_CODE_ERROR,
            )


def exporting_to(port):
    endpoint = f"http://127.0.0.1:{port}"
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "50"}


class Exports:
    """What a receiver has been sent."""

    def __init__(self):
        self.spans = []
        self.metrics = {}
        """The latest of each name."""
        self.bodies = []

    def take_spans(self, body):
        self.bodies.append(body)
        self.spans.extend(list(_decode(body)))

    def take_metrics(self, body):
        self.bodies.append(body)
        for batch in ExportMetricsServiceRequest.FromString(body).resource_metrics:
            self.metrics |= {each.name: each for each in batch.scope_metrics[0].metrics}

    async def trace(self, trace_id, count):
        """The spans of a trace in the order of their starts, once there are at least `count`.

        Waits for a turn are not counted: a busy worker can miss its turn and wait again.
        """

        def arrived():
            return [span for span in self.spans if span.trace_id == trace_id]

        await wait_for(lambda: sum(span.name != WAIT for span in arrived()) >= count)
        return sorted(arrived(), key=lambda span: span.start)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        take = {"/v1/traces": self.server.take_spans, "/v1/metrics": self.server.take_metrics}
        take[self.path](self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Collector(Exports, ThreadingTCPServer):
    """A process with `env` in its environment exports here."""

    daemon_threads = True

    def __init__(self):
        Exports.__init__(self)
        ThreadingTCPServer.__init__(self, ("127.0.0.1", 0), _Handler)
        self.env = exporting_to(self.server_address[1])

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class SilentCollector:
    """Accepts connections and never answers."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self._connections = []
        # Longer than any test, so that whatever waits for an export waits for good.
        patience = {"OTEL_EXPORTER_OTLP_TIMEOUT": "3600"}
        self.env = exporting_to(self._listener.getsockname()[1]) | patience

    def waiting(self):
        """How many exporters are connected and have not given up."""
        with contextlib.suppress(BlockingIOError):
            while True:
                self._connections.append(self._listener.accept()[0])
        return sum(map(_is_open, self._connections))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in (self._listener, *self._connections):
            each.close()


def _is_open(connection):
    try:
        while connection.recv(1 << 16, socket.MSG_DONTWAIT):
            pass
    except BlockingIOError:
        return True
    return False
