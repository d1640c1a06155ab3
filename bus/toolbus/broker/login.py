"""`[nats]`: how a process proves itself to the broker, and checks the broker in turn.

No message from here holds a password, a token, or anything read from a key file.
"""

import base64
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from toolbus.config import values
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus.model.names import GROUP_NAME

_SECTION = r"-+BEGIN {}-+\s+([\w.=-]+)\s"
_NO_PASSPHRASE = "is protected by a passphrase; give a key without one"


@dataclass(frozen=True)
class Login:
    where: str = "[nats]"
    group: str = ""
    domain: str = ""
    user: str = ""
    password: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    credentials: Path | None = None
    tls: bool = False
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    server_name: str = ""
    handshake_first: bool = False

    @classmethod
    def of(cls, config: Config) -> "Login":
        where = f"{config.path}, [nats]"

        def secret(value: object) -> str:
            if not isinstance(value, str):
                raise SetupError(f"{where}: write a password or a token in quotes.")
            return value

        def file(value: object) -> Path | None:
            return config.path.parent / Path(name).expanduser() if (name := _text(value)) else None

        readers: dict[str, values.Reader] = {
            **dict.fromkeys(("user", "server_name"), _text),
            **dict.fromkeys(("password", "token"), secret),
            **dict.fromkeys(("credentials", "ca", "cert", "key"), file),
            **dict.fromkeys(("tls", "handshake_first"), values.flag),
            "group": _group,
            "domain": _domain,
        }
        return cls(where, **config.section("nats", readers))

    @classmethod
    def domain_of(cls, config: Config) -> str:
        """Reads no other key, so it needs none of the variables that hold secrets."""
        section = {"domain": config.sections.get("nats", {}).get("domain", "")}
        return cls.of(Config(config.path, {"nats": section})).domain

    def options(self) -> dict[str, Any]:
        """The arguments for nats-py's `connect`. Raises SetupError for what cannot work."""
        return self._tls_options() | self._credential_options()

    def _credential_options(self) -> dict[str, Any]:
        if sum(map(bool, (self.user or self.password, self.token, self.credentials))) > 1:
            self._refuse("give only one of user and password, token, and credentials")
        if self.user or self.password:
            if not (self.password and (user := self.user or self.group)):
                self._refuse("user and password go together")
            return {"user": user, "password": self.password}
        if self.credentials:
            self._sign("")
            # nats-py's own reader never returns from a file that lacks a section.
            return {"user_jwt_cb": lambda: self._read("NATS USER JWT"), "signature_cb": self._sign}
        return {"token": self.token or None}

    def _sign(self, nonce: str) -> bytes:
        """The file is read at each connection, so it can be renewed in place."""
        try:
            import nkeys
        except ImportError:
            self._refuse("credentials needs an extra: pip install 'toolbus[nkeys]'")
        self._read("NATS USER JWT")
        seed = bytearray(self._read("USER NKEY SEED"))
        try:
            return base64.b64encode(nkeys.from_seed(seed).sign(nonce.encode()))
        except (nkeys.NkeysError, ValueError, IndexError):
            self._refuse(f"the seed in {self.credentials} is damaged")

    def _read(self, section: str) -> bytes:
        assert self.credentials
        if not (found := re.search(_SECTION.format(section), values.read_file(self.credentials))):
            self._refuse(f"{self.credentials} is not a credentials file: it has no {section}")
        return found[1].encode()

    def _tls_options(self) -> dict[str, Any]:
        if self.key and not self.cert:
            self._refuse("key needs a certificate; set cert")
        if not any((self.tls, self.ca, self.cert, self.server_name, self.handshake_first)):
            return {}
        for file in filter(None, (self.ca, self.cert, self.key)):
            values.read_file(file)  # The ssl module does not say which file it missed.
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except ssl.SSLError:
            self._refuse(f"{self.ca} holds no certificate in PEM form")
        if self.cert:
            key = self.key or self.cert
            try:
                context.load_cert_chain(
                    self.cert, key, lambda: self._refuse(f"{key} {_NO_PASSPHRASE}")
                )
            except ssl.SSLError:
                self._refuse(f"{self.cert} and {key} are not a PEM certificate and its key")
        return {
            "tls": context,
            "tls_hostname": self.server_name or None,
            "tls_handshake_first": self.handshake_first,
        }

    def _refuse(self, problem: str) -> NoReturn:
        raise SetupError(f"{self.where}: {problem}.") from None

    def diagnose(self, error: Exception, server: dict[str, Any]) -> str | None:
        """Why the broker and this process reject each other, if waiting will not mend it."""
        said = str(error).lower()
        if isinstance(error, ssl.SSLCertVerificationError):
            key = "server_name" if "mismatch" in said else "ca"
            problem = error.verify_message.rstrip(".")
            return f"has a certificate that we cannot trust ({problem}); check {key} in [nats]"
        if "authorization" in said or "authentication" in said:
            return "refused our credentials; check [nats] and --nats"
        if "secure connection" in said:
            return "does not offer TLS, which [nats] or --nats asks for"
        if isinstance(error, ssl.SSLError) and "wrong_version_number" in said:
            return "does not begin with TLS; check handshake_first in [nats]"
        if isinstance(error, ssl.SSLError) and "alert" in said:
            if not self.cert and server.get("tls_verify"):
                return "wants a client certificate; set cert and key in [nats]"
            return f"refused our certificate or our TLS settings ({error.reason})"
        return None


def _text(value: object) -> str:
    """Empty counts as unset, so that `${NAME:-}` lets one file serve different processes."""
    return "" if value == "" else values.text(value)


def _group(value: object) -> str:
    if (name := _text(value)) and not GROUP_NAME.fullmatch(name):
        raise ValueError("1 to 32 lower-case letters, digits or '-'")
    return name


def _domain(value: object) -> str:
    if (name := _text(value)) and not re.fullmatch(r'[^\s.*>"]{1,64}', name):
        raise ValueError("the name of a JetStream domain, without spaces, quotes, '.', '*' or '>'")
    return name


def split_urls(urls: str) -> tuple[list[str], str]:
    """The servers that --nats names, and the same without credentials, for messages."""
    servers = [server.strip() for server in urls.split(",")]
    # An unescaped ',' or '/' in a password would make a part of it look like an address.
    scheme = r"\w+://" if len(servers) > 1 else r"(\w+://)?"
    clear = rf"{scheme}([^/?#\[\]]*@)?[^@]+"
    if "@" in urls and not all(re.fullmatch(clear, each) for each in servers):
        raise SetupError(
            "--nats holds credentials that cannot be told from the address. Put them in [nats]."
        )
    return servers, ",".join(re.sub(r"[^/]*@", "", server) for server in servers)
