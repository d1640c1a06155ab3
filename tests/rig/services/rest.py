"""A stand-in for any REST API, on loopback. It keeps each request as it came over the wire."""

import contextlib
import json
import socket
import ssl
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CUT = "cut"
"""In place of a status: read the request, and hang up."""


@dataclass
class Seen:
    method: str
    target: str
    headers: Message
    body: bytes
    at: float


class Rest(ThreadingHTTPServer):
    def __init__(self, certificate=None, clients_ca=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http{'s' * bool(certificate)}://127.0.0.1:{self.server_address[1]}"
        self.seen, self.replies = [], defaultdict(deque)
        if certificate:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=clients_ca)
            tls.verify_mode = ssl.CERT_REQUIRED if clients_ca else ssl.CERT_NONE
            tls.load_cert_chain(certificate)
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def reply(self, path, status=200, body=b"", after=None, **headers):
        """Queue one reply, which waits for the event `after`. With none queued, it is `{}`."""
        if isinstance(body, dict | list):
            body, headers = json.dumps(body), {"content_type": "application/json"} | headers
        body = body.encode() if isinstance(body, str) else body
        self.replies[path].append((status, headers, body, after))

    @property
    def last(self):
        return self.seen[-1]

    def asked(self, path):
        return [each for each in self.seen if each.target.partition("?")[0] == path]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._answer
        raise AttributeError(name)

    def _answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        target = self.requestline.split()[1]
        self.server.seen.append(Seen(self.command, target, self.headers, body, time.monotonic()))
        queued = self.server.replies[target.partition("?")[0]]
        usual = (200, {"content_type": "application/json"}, b"{}", None)
        status, headers, body, after = queued.popleft() if queued else usual
        if after:
            after.wait(60)
        if status == CUT:
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        for chunk in [body] if isinstance(body, bytes) else body:
            self.wfile.write(chunk)

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass
