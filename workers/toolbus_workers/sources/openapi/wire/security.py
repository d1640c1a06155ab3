"""Which of an entry's credentials an operation is sent, and where in the request they go."""

import base64
import contextlib
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import httpx2

from toolbus.config import values
from toolbus.model.errors import SetupError
from toolbus_workers.config.entry import OpenApiService
from toolbus_workers.outbound.http import is_same_origin
from toolbus_workers.outbound.service import UnservableError
from toolbus_workers.sources.openapi.document import swagger
from toolbus_workers.sources.openapi.document.document import Document, Json, items, table, text
from toolbus_workers.sources.openapi.document.operations import Operation


class Slot(NamedTuple):
    """A place in a request. A header's name is in lower case."""

    where: str
    name: str


def slot(where: str, name: str) -> Slot:
    return Slot(where, name.lower() if where == "header" else name)


AUTHORIZATION = Slot("header", "authorization")


@dataclass
class Credentials:
    values: dict[Slot, str] = field(default_factory=dict, repr=False)
    token_url: str | None = None
    """Set if the entry's `oauth` is to give a token: to the document's URL for that, or to ""."""


class Security:
    def __init__(self, document: Document, service: OpenApiService) -> None:
        """Raises SetupError for a credential that the document has no use for."""
        self._service, self._schemes = service, dict[str, Json]()
        for name, written in document.section("securitySchemes", "securityDefinitions").items():
            with contextlib.suppress(UnservableError):
                scheme = document.followed(written, name)
                is_old = document.is_swagger
                self._schemes[name] = swagger.current_scheme(scheme) if is_old else scheme
        self._document_url = document.url
        self._given = {name: self._spelled(name, e) for name, e in service.credentials.items()}
        self._headers = {slot("header", name) for name in service.headers}
        self.slots = {*self._headers, *map(_slot_of, self._schemes.values())}
        """Where credentials belong, and so no argument does."""

    def of(self, operation: Operation, base: httpx2.URL) -> Credentials:
        """By the first of its alternatives that the entry can meet, or else can meet in part."""
        required = operation.fields["security"]
        names = list(self._given)  # Many documents forget to say which schemes apply.
        if required is not None:
            alternatives = [list(table(each)) for each in items(required) if each]
            names = max(alternatives, key=self._share_met, default=[])
        given = {_slot_of(self._schemes[e]): self._given[e] for e in names if e in self._given}
        slots = {_slot_of(self._schemes.get(each, {})) for each in names}
        needs_token = (required is None or AUTHORIZATION in slots) and AUTHORIZATION not in given
        return Credentials(given, self._token_url(base) if needs_token else None)

    def _token_url(self, base: httpx2.URL) -> str:
        flows = (
            table(each.get("flows")).get("clientCredentials") for each in self._schemes.values()
        )
        written = next(filter(None, (text(table(each).get("tokenUrl")) for each in flows)), "")
        with contextlib.suppress(httpx2.InvalidURL):
            url, keeper = base.join(written), httpx2.URL(self._document_url or base)
            # Whoever keeps the document for a service elsewhere must not get to ask for its secret.
            is_trusted = not self._service.url or is_same_origin(keeper, base)
            if written and (is_trusted or is_same_origin(url, base)):
                return str(url)
        return ""

    def _share_met(self, names: list[str]) -> float:
        return sum(map(self._is_met, names)) / max(1, len(names))

    def _is_met(self, name: str) -> bool:
        where = _slot_of(self._schemes.get(name, {}))
        has_token = where == AUTHORIZATION and self._service.oauth is not None
        return name in self._given or where in self._headers or has_token

    def _spelled(self, name: str, secret: str) -> str:
        key = f"key 'credentials.{name:.100}'"
        if not (scheme := self._schemes.get(name)):
            hint = values.nearest(name, self._schemes) + ' Or set "headers".' * (not self._schemes)
            raise SetupError(f"{key} names no security scheme of the document. {hint}")
        kind = text(scheme.get("scheme")).lower() if scheme.get("type") == "http" else ""
        if kind == "basic":
            if ":" not in secret:
                raise SetupError(f'{key} must be written as "user:password".')
            return f"Basic {base64.b64encode(secret.encode()).decode()}"
        if kind not in ("", "bearer", "token") or scheme.get("type") == "mutualTLS":
            raise SetupError(f'{key}: toolbus cannot sign in that way. Set "headers" or "tls".')
        if not (secret and secret.isascii() and secret.isprintable()):
            raise SetupError(f"{key} must be one line of ASCII.")
        is_whole = scheme.get("type") == "apiKey" or re.match(r"(?i)(bearer|token) ", secret)
        return secret if is_whole else f"{kind.title() or 'Bearer'} {secret}"


def _slot_of(scheme: Json) -> Slot:
    if scheme.get("type") == "apiKey":
        return slot(text(scheme.get("in")), text(scheme.get("name")))
    return AUTHORIZATION
