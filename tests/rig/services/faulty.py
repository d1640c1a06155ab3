"""An HTTP and a gRPC service on loopback that fail as they are asked to."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc


class _Handler(BaseHTTPRequestHandler):
    """The path is `/STATUS`, `/STATUS/RETRY-AFTER`, `/slow`, `/dropped` or `/cut`."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        act, _, after = self.path.partition("?")[0][1:].partition("/")
        if act == "slow":
            self.rfile.read(1)  # Until the client gives up.
        if act in ("slow", "dropped"):
            return
        self.send_response(200 if act == "cut" else int(act))
        if after:
            date = formatdate(time.time() + 86400, usegmt=True)
            self.send_header("Retry-After", date if after == "tomorrow" else after)
        self.send_header("Content-Length", "100" if act == "cut" else "2")
        self.end_headers()
        self.wfile.write(b"no")


def _grpc_method(request, context):
    if request == b"slow":
        ended = threading.Event()
        context.add_callback(ended.set)
        ended.wait(10)
    elif request != b"large":
        context.abort(grpc.StatusCode[request.decode()], "hush")
    return b"x" * 5_000_000


class FaultyServices:
    def __enter__(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        threading.Thread(target=self._http.serve_forever, daemon=True).start()
        self._grpc = grpc.server(ThreadPoolExecutor(4))
        methods = {"Do": grpc.unary_unary_rpc_method_handler(_grpc_method)}
        self._grpc.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("S", methods)])
        self._grpc_port = self._grpc.add_insecure_port("127.0.0.1:0")
        self._grpc.start()
        # A port that is bound, and not listened on, refuses connections and stays ours.
        self._deaf = socket.socket()
        self._deaf.bind(("127.0.0.1", 0))
        return self

    def url(self, client, act):
        port = self._grpc_port if client.startswith("grpc") else self._http.server_port
        port = self._deaf.getsockname()[1] if act == "refused" else port
        return f"http://127.0.0.1:{port}/{act}?key=hush"

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        self._grpc.stop(0).wait()
        self._deaf.close()
