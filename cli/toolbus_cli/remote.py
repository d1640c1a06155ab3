"""A running bridge, as the commands that go through one see it."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from toolbus.model.errors import SetupError

if TYPE_CHECKING:
    import ssl

    import httpx2

_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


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

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def client(self, **more: Any) -> "httpx2.Client":
        """A client that takes paths, sends the credentials, and waits for ever for an answer."""
        import httpx2

        return httpx2.Client(**self._settings() | more)

    def async_client(self, **more: Any) -> "httpx2.AsyncClient":
        import httpx2

        return httpx2.AsyncClient(**self._settings() | more)

    def ask(self, method: str, path: str, body: object = None, **query: Any) -> Any:
        """Call a JSON route of the bridge."""
        import httpx2

        try:
            with self.client() as http:
                response = http.request(method, path, params=query, json=body)
            self.check(response)
            return response.json()
        except httpx2.HTTPError as error:
            raise SetupError(self.unreachable(error)) from None
        except ValueError:
            raise SetupError(f"{self.url} does not answer as a toolbus bridge does.") from None

    def check(self, response: "httpx2.Response") -> None:
        """Raise SetupError for a refusal, also of a streamed request."""
        if not response.is_success:
            raise SetupError(self.refusal(response.status_code, response.read()))

    def refusal(self, status: int, body: bytes) -> str:
        """Why the bridge answered with this status, and what to do about it."""
        try:
            error = json.loads(body)["error"]
            said = _printable(error["message"] if isinstance(error, dict) else error)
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
        timeout = httpx2.Timeout(10, read=None, pool=None)
        return {"base_url": url, "headers": self.headers, "timeout": timeout, "verify": self._tls()}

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


def _printable(text: str) -> str:
    return _CONTROLS.sub("\N{REPLACEMENT CHARACTER}", text)


def echo(text: str, *, err: bool = False) -> None:
    """Print text from a tool or a caller, without the characters that command a terminal."""
    click.echo(_printable(text), err=err)


def echo_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, ensure_ascii=False))


def echo_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def echo_unreadable(listing: dict[str, Any]) -> None:
    """Say what a listing had to leave out."""
    for reason, count in Counter(listing.get("unreadable", ())).items():
        echo(f"Left out {count} that this bridge cannot read: {reason}.", err=True)


def echo_result(remote: Remote, result: dict[str, Any]) -> None:
    """Print a tool's result, and exit with 1 if it is an error."""
    is_error = bool(result.get("isError"))
    if remote.as_json:
        echo_json(result)
    else:
        for block in result.get("content", []):
            other = f"[{block.get('type')}: {block.get('mimeType', 'see --json')}]"
            echo(block.get("text", other), err=is_error)
        if not result.get("content") and "structuredContent" in result:
            echo_json(result["structuredContent"])
    if is_error:
        raise SystemExit(1)
