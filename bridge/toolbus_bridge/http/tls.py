"""`[tls]`: the bridge's certificate, and those of its clients."""

import ssl
from pathlib import Path
from typing import Any

from toolbus.config import values
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus_bridge.access.credentials import Certificate
from toolbus_bridge.access.rules import Rules

KEYS = dict.fromkeys(("cert", "key", "client_ca"), values.text)
PEER = "toolbus.certificate"
"""Where the state of a request's scope holds its client's Certificate."""


class Tls:
    """Raises SetupError for a mistake in the section or its files."""

    def __init__(self, config: Config) -> None:
        self._path, self._where = config.path, f"{config.path}, [tls]"
        given = config.section("tls", KEYS)
        files = {key: config.path.parent / name for key, name in given.items()}
        self._client_ca = files.get("client_ca")
        self.context: ssl.SSLContext | None = None
        self.files: tuple[Path, ...] = ()
        """The certificate, and the file with its key."""
        if "tls" not in config.sections:
            return
        if "cert" not in files:
            raise SetupError(f"{self._where}: set cert, to a PEM file with the certificate.")
        self.files = (files["cert"], files.get("key", files["cert"]))
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.minimum_version = ssl.TLSVersion.TLSv1_2
        self._load(self.context)
        if self._client_ca:
            # Probes, and callers with a token, have no certificate.
            self.context.verify_mode = ssl.CERT_OPTIONAL
            try:
                self.context.load_verify_locations(self._client_ca)
            except OSError:
                problem = f"{self._client_ca} is no readable PEM file of certificates"
                raise SetupError(f"{self._where}: {problem}.") from None

    @property
    def scheme(self) -> str:
        return "https" if self.context else "http"

    def check(self, rules: Rules) -> None:
        """Refuse rules that would not do what they seem to, with these settings."""
        if self._client_ca and rules.is_open:
            advice = "Name their certificates in [callers.*]."
            raise SetupError(f"{self._where}: client_ca alone keeps nobody out. {advice}")
        for name, settings in rules.callers.items():
            if settings.get("certificates") and not self._client_ca:
                needed = "certificates need a bridge that was started with client_ca in [tls]"
                raise SetupError(f"{self._path}, [callers.{name}]: {needed}.")

    def renew(self) -> None:
        """Read the certificate again, for new connections."""
        if self.context:
            # A key that does not fit would leave the real context without any.
            self._load(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            self._load(self.context)

    def _load(self, context: ssl.SSLContext) -> None:
        cert, key = self.files
        try:
            context.load_cert_chain(cert, key, password="")
        except OSError as error:
            raise SetupError(f"{self._where}: {_problem(cert, key, error)}.") from None


def _problem(cert: Path, key: Path, error: OSError) -> str:
    """OpenSSL does not say which of the files is at fault."""
    for path in (cert, key):
        try:
            path.open("rb").close()
        except OSError as unreadable:
            return f"cannot read {path}: {unreadable.strerror}"
    if isinstance(error, ssl.SSLError) and error.reason == "KEY_VALUES_MISMATCH":
        return f"the key in {key} is not that of the certificate in {cert}"
    needed = "a PEM certificate and its key, without a password"
    if cert == key:
        return f"{cert} must hold {needed}. If the key is in another file, set key"
    return f"{cert} and {key} must be {needed}"


def certificate_of(peer: dict[str, Any] | None) -> Certificate | None:
    """`peer` is as from `getpeercert()`, which is empty unless the certificate was verified."""
    if not peer:
        return None
    fields = [*peer.get("subjectAltName", ()), *(each for part in peer["subject"] for each in part)]
    names = (name for kind, name in fields if kind in ("DNS", "URI", "email", "commonName"))
    return Certificate(frozenset(names), ssl.cert_time_to_seconds(peer["notAfter"]))
