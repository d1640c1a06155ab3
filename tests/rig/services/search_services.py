"""Stand-ins on loopback for SearXNG and Brave Search, written from their source and manuals."""

import html
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        params = dict(parse_qsl(url.query))
        self.server.asked.append((params, self.headers))
        status, headers, body = self.server.fault or self.server.answer(
            url.path, params, self.headers
        )
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


class _Service(ThreadingHTTPServer):
    """`pages` are (title, url, text). A page is found if it has any word of the query."""

    def __init__(self, pages=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.pages, self.asked, self.fault = list(pages), [], None
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def fail(self, status, headers=None, body=""):
        """Answer every request so, until `recover`."""
        self.fault = status, headers or {}, body

    def recover(self):
        self.fault = None

    def matching(self, query):
        words = re.findall(r"\w+", query.lower())
        return [page for page in self.pages if any(word in str(page).lower() for word in words)]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Searxng(_Service):
    """`commands` collects the words that SearXNG would have tried to obey, not searched for."""

    def __init__(self, pages=()):
        super().__init__(pages)
        self.formats, self.unresponsive, self.commands = ["html", "json"], [], []
        self.toml = f'[builtin.search]\nsearxng_url = "{self.url}"\n'

    def answer(self, path, params, _):
        if path not in ("/", "/search"):
            return 404, {}, "Page not found"
        if params.get("format", "html") not in self.formats:
            return 403, {}, "Forbidden"
        if params.get("format") != "json":
            return 200, {}, "<!DOCTYPE html>"
        if not params.get("q"):
            return 400, {}, {"error": "No query"}
        commands = [word for word in params["q"].split() if word.startswith(("!", ":", "<"))]
        self.commands += commands
        if any(word.startswith("!!") for word in commands):
            return 302, {"Location": f"{self.url}/elsewhere"}, ""
        query = " ".join(word for word in params["q"].split() if word not in commands)
        results = [
            {"url": url, "title": title, "content": text, "engine": "wikipedia", "score": 1.0}
            for title, url, text in self.matching(query)
        ]
        body = {"query": query, "results": results, "unresponsive_engines": self.unresponsive}
        return (
            200,
            {},
            body | {"answers": [], "corrections": [], "infoboxes": [], "suggestions": []},
        )


class Brave(_Service):
    key = "BSA-made-up-key"

    def __init__(self, pages=()):
        super().__init__(pages)
        self.url += "/res/v1/web/search"
        self.toml = f'[builtin.search]\nbrave_url = "{self.url}"\nbrave_key = "{self.key}"\n'

    def answer(self, path, params, headers):
        query, count = params.get("q", ""), int(params.get("count", 20))
        if path != "/res/v1/web/search":
            return 404, {}, ""
        if headers["X-Subscription-Token"] != self.key:
            return self._refusal("SUBSCRIPTION_TOKEN_INVALID")
        if not (0 < len(query) <= 400 and len(query.split()) <= 50 and 1 <= count <= 20):
            return self._refusal("VALIDATION")
        marked = "{}" if params.get("text_decorations") == "false" else "<strong>{}</strong>"
        results = [
            {"title": title, "url": url, "description": marked.format(html.escape(text))}
            for title, url, text in self.matching(query)[:count]
        ]
        web = {"web": {"type": "search", "results": results}} if results else {}
        return 200, {}, {"type": "search", "query": {"original": query}} | web

    def _refusal(self, code):
        return 422, {}, {"type": "ErrorResponse", "error": {"status": 422, "code": code}}
