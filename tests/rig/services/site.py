import contextlib
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_MISSING = (404, {"content_type": "text/html"}, "No such page")


class Site(ThreadingHTTPServer):
    """A web server on loopback, which counts its connections and keeps its requests' headers."""

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if certificate else 'http'}://{self.host}"
        self.pages, self.requests, self.connections = {}, [], 0
        self.abandoned = threading.Event()
        """Set when a client hangs up on a body."""
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate)
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def page(self, path, body="", status=200, content_type="text/html", **headers):
        """Serve text, bytes or an iterator of bytes at `path`. Returns the URL."""
        self.pages[path] = (status, {"content_type": content_type, **headers}, body)
        return self.url + path

    def redirect(self, path, location, **headers):
        return self.page(path, status=302, location=location, **headers)

    def asked(self, path):
        return [headers for asked, headers in self.requests if asked == path]

    def get_request(self):
        self.connections += 1
        return super().get_request()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        status, headers, body = self.server.pages.get(self.path, _MISSING)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        body = body.encode() if isinstance(body, str) else body
        try:
            self.end_headers()
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)
        except OSError:
            self.server.abandoned.set()

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass
