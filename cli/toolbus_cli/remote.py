"""A running bridge, as the commands that go through one see it."""

import json
import re
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from toolbus.model.call_ids import tail_in
from toolbus.model.errors import SetupError
from toolbus_cli.output import echo, echo_json, printable

if TYPE_CHECKING:
    import ssl

    import httpx2

_PATIENCE = 60.0
_RETRY_EVERY = 0.5


@dataclass
class Remote:
    url: str
    token: str | None
    as_json: bool = False
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None

    def __post_init__(self) -> None:
        has_tls = bool(self.tls_ca or self.tls_cert)
        self.url = self.url if "://" in self.url else f"http{'s' * has_tls}://{self.url}"
        self.url = self.url.rstrip("/").removesuffix("/mcp")
        self.token = self.token and self.token.strip()
        if self.token and not re.fullmatch(r"[!-~]+", self.token):
            raise SetupError("A token is ASCII without spaces. Check --token or TOOLBUS_TOKEN.")
        if self.tls_key and not self.tls_cert:
            raise SetupError("--tls-key needs the certificate that it belongs to, in --tls-cert.")

    def async_client(self, **more: Any) -> "httpx2.AsyncClient":
        """A client that takes paths, sends the credentials, and waits for ever for an answer."""
        import httpx2

        return httpx2.AsyncClient(**self._settings() | more)

    def ask(self, method: str, path: str, body: object = None, **query: Any) -> Any:
        """Call a JSON route of the bridge."""
        import httpx2

        try:
            with httpx2.Client(**self._settings()) as http:
                response = http.request(method, path, params=query, json=body)
            if not response.is_success:
                raise SetupError(self.refusal(response.status_code, response.content))
            return response.json()
        except httpx2.HTTPError as error:
            raise SetupError(self.unreachable(error)) from None
        except ValueError:
            raise SetupError(f"{self.url} does not answer as a toolbus bridge does.") from None

    def ask_patiently(self, method: str, path: str, **query: Any) -> Any:
        """Like `ask`, but this waits out a restart of the bridge or the broker."""
        give_up = None
        while True:
            try:
                return self.ask(method, path, **query)
            except SetupError as error:
                if give_up is None:
                    give_up = time.monotonic() + _PATIENCE
                    echo(f"{error} Trying again.", err=True)
                elif time.monotonic() > give_up:
                    raise
            time.sleep(_RETRY_EVERY)

    def whole_id(self, call_id: str, path: str) -> str:
        """Routes that change something do not take the tail of an id, so `path` looks that up."""
        return str(self.ask("GET", path)["id"]) if tail_in(call_id) else call_id

    def show(self, answer: object, text: str) -> None:
        """Print the answer for --json, and otherwise the text."""
        if self.as_json:
            echo_json(answer)
        else:
            echo(text)

    def show_listing(self, listing: dict[str, Any], key: str, text: str, if_empty: str) -> None:
        """Print the records under `key`, and say which the bridge had to leave out."""
        for reason, count in Counter(listing.get("unreadable", ())).items():
            echo(f"Left out {count} that this bridge cannot read: {reason}.", err=True)
        if self.as_json or text or "unreadable" not in listing:
            self.show(listing[key], text or if_empty)

    def refusal(self, status: int, body: bytes) -> str:
        """Why the bridge answered with this status, and what to do about it."""
        try:
            error = json.loads(body)["error"]
            said = printable(error["message"] if isinstance(error, dict) else error)
        except (ValueError, LookupError, TypeError):
            return f"{self.url} does not answer as a toolbus bridge does (HTTP {status})."
        if status == 401:
            which = "another" if self.token else "one"
            return f"{said} Give {which} with --token or TOOLBUS_TOKEN."
        return f"The bridge refused. {said}" if status == 403 else said

    def unreachable(self, error: BaseException) -> str:
        """Why a request got no answer, and what to do about it."""
        import httpx2

        if untrusted := re.search(r"certificate verify failed: (.*?)\.? ?(\(_ssl|$)", str(error)):
            advice = "Use the name that it was issued for, and give its authority with --tls-ca."
            return f"The certificate of {self.url} is not trusted ({untrusted[1]}). {advice}"
        advice = "Start one with `toolbus dev`, or name another with --url."
        if "WRONG_VERSION_NUMBER" in str(error) or "RECORD_LAYER" in str(error):
            advice = "It does not speak TLS, so its URL starts with http://."
        elif isinstance(error, httpx2.ReadError | httpx2.WriteError | httpx2.RemoteProtocolError):
            advice = "It closed the connection."
            if self.url.startswith("http:"):
                advice += " If it has [tls], its URL starts with https://."
            elif self.tls_cert:
                advice += " It may not trust the certificate in --tls-cert."
        return f"Cannot reach a bridge at {self.url}. {advice}"

    def _settings(self) -> dict[str, Any]:
        import httpx2

        try:
            url = httpx2.URL(self.url)
        except httpx2.InvalidURL:
            url = httpx2.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise SetupError(f"Cannot reach a bridge at {self.url}, which is no http(s) URL.")
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        timeout = httpx2.Timeout(10, read=None, pool=None)
        return {"base_url": url, "headers": headers, "timeout": timeout, "verify": self._tls()}

    def _tls(self) -> "ssl.SSLContext":
        import ssl

        import httpx2

        try:
            ca = self.tls_ca
            context = ssl.create_default_context(cafile=ca) if ca else httpx2.create_ssl_context()
        except OSError:
            raise SetupError(f"--tls-ca: {ca} is no readable PEM file of certificates.") from None
        try:
            if self.tls_cert:
                context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError:
            needed = "a PEM certificate and its key, without a password"
            raise SetupError(f"--tls-cert and --tls-key must name {needed}.") from None
        return context


def segment(name: str) -> str:
    """A name as one part of a path. A client would resolve one of dots as a step in the path."""
    return quote(name, safe="").replace(".", "%2E")
