import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "Xk3vQ9mZr7TbW2nYp5LcH8dJ"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.append((self.path.split("/")[3], payload))
        if self.server.replies:
            reply = self.server.replies.pop(0)
        elif self.headers["Content-Type"] != "application/json":
            reply = (400, "invalid_payload", {})
        elif not self.path.endswith(SECRET):
            reply = (403, "invalid_token", {})
        else:
            reply = (200, "ok", {}) if payload.get("text") else (400, "no_text", {})
        if reply == "hang up":
            return
        status, body, headers = reply
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class Webhooks(ThreadingHTTPServer):
    """Slack's incoming webhooks on loopback, as its documentation describes them.

    `replies` holds the next answers, each a status, a body and headers, or "hang up".
    """

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self._base = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_address[1]}"
        self.posts, self.replies = [], []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def url(self, channel):
        return f"{self._base}/services/T0/{channel}/{SECRET}"

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def shown(payload):
    """What Slack displays: it acts on what stands in <...>, and decodes just three entities."""
    assert not re.search("[<>]", payload["text"])
    assert (payload["mrkdwn"], payload["link_names"], payload["parse"]) == (False, False, "none")
    return payload["text"].replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
