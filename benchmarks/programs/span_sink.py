"""An OTLP/HTTP receiver that only counts: span_sink.py PORT.

A GET gives the number of spans that did not fail, by the first word of their names.
"""

import json
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

_FAILED = Status.STATUS_CODE_ERROR
_counts: Counter[str] = Counter()
_lock = threading.Lock()


class Sink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        names = [
            span.name.partition(" ")[0]
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
            if span.status.code != _FAILED
        ]
        with _lock:
            _counts.update(names)
        self._answer("application/x-protobuf", b"")

    def do_GET(self) -> None:
        with _lock:
            self._answer("application/json", json.dumps(_counts).encode())

    def log_message(self, *_: object) -> None:
        pass

    def _answer(self, content_type: str, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Sink).serve_forever()
