"""One call's arguments as an HTTP request, in which each can reach only its own place."""

import hashlib
import re
import uuid
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote

import httpx2
import msgspec

from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.tool import InvalidArgumentsError
from toolbus_workers.sources.openapi.document.document import Json
from toolbus_workers.sources.openapi.document.operations import Operation
from toolbus_workers.sources.openapi.schemas.shapes import Shapes
from toolbus_workers.sources.openapi.wire.bodies import Body
from toolbus_workers.sources.openapi.wire.parameters import (
    BODY,
    VARIABLE,
    Parameter,
    as_arguments,
    parameters_of,
)
from toolbus_workers.sources.openapi.wire.security import Slot, slot
from toolbus_workers.sources.openapi.wire.styles import Pair, escaped, query_of

_MAX_URL = 60_000
_AS_WRITTEN = "/:@!$&'()*+,;=%?"
# Some servers and proxies decode `%2F` before they resolve the dots.
_CLIMBS = re.compile(r"(?i)(^|%2F|%5C)\.\.($|;|%2F|%5C|%3B)|^\.?$")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


@dataclass
class Request:
    """Without credentials."""

    method: str
    url: httpx2.URL
    headers: dict[str, str] = field(default_factory=dict)
    cookies: list[Pair] = field(default_factory=list)
    content: bytes | None = None


class RequestTemplate:
    def __init__(self, operation: Operation, base: httpx2.URL, shapes: Shapes, taken: set[Slot]):
        """`taken` are the places of credentials. Raises UnservableError."""
        self._method, self._base = operation.method, base
        # To tell operations on one path apart, documents add a query or a fragment to it.
        self.path, _, self._query = operation.path.partition("#")[0].partition("?")
        fixed = parse_qsl(f"{base.query.decode()}&{self._query}", keep_blank_values=True)
        taken = taken | {Slot("query", name) for name, _ in fixed}
        parameters = parameters_of(operation, shapes, taken)
        self._slots = taken | {slot(each.where, each.name) for each in parameters}
        self._key = next((each for each in parameters if each.is_idempotency_key), None)
        self._body = None
        if (written := operation.fields.get("requestBody")) is not None:
            self._body = Body(operation.document.followed(written, "requestBody"), shapes)
        given = [each for each in parameters if each is not self._key]
        self._arguments = as_arguments(given, self._body is not None)

    @property
    def arguments(self) -> Json:
        """Their schema, with a `Use` for each."""
        every: dict[str, Parameter | Body] = {**self._arguments}
        every |= {BODY: self._body} if self._body else {}
        required = [name for name, each in every.items() if each.is_required]
        schema = {"type": "object", "properties": {name: e.use for name, e in every.items()}}
        return (
            schema | ({"required": required} if required else {}) | {"additionalProperties": False}
        )

    def filled(self, arguments: dict[str, Any]) -> Request:
        """Raises InvalidArgumentsError."""
        if unknown := arguments.keys() - self._arguments.keys() - {BODY if self._body else None}:
            raise InvalidArgumentsError(f"there is no argument {min(unknown):.100}")
        request, query = Request(self._method, self._base), list[Pair]()
        variables = {}
        for name, parameter in self._arguments.items():
            if (value := arguments.get(name)) is None:
                if parameter.where == "path":
                    raise InvalidArgumentsError(f"{name} is required")
            elif parameter.where == "path":
                variables[parameter.name] = parameter.style.joined(parameter.name, value)
            elif parameter.where == "header":
                request.headers[parameter.name.lower()] = _header(name, parameter, value)
            else:
                pairs = query if parameter.where == "query" else request.cookies
                pairs += self._pairs(name, parameter, value)
        request.url = self._url(variables, query)
        if self._body and (arguments.get(BODY) is not None or self._body.is_required):
            request.headers["content-type"], request.content = self._body.encoded(
                arguments.get(BODY)
            )
        return request

    def idempotency_key(self, attempt: RunningAttempt) -> dict[str, str]:
        """The header, if the operation takes one. Callers who choose one key must not meet."""
        if not self._key:
            return {}
        # The replay of a call that may have run must be known as that call.
        call, own = attempt.call, attempt.meta.get("toolbus/idempotency-key")
        call_id, rules = call.doubted or call.id, self._key.use.shape.keywords
        takes_any = rules.keys().isdisjoint(("format", "pattern", "maxLength"))
        digest = hashlib.sha256(msgspec.json.encode((call.caller, call.link.tool, own or call_id)))
        hashed = uuid.UUID(bytes=digest.digest()[:16], version=4)
        return {self._key.name.lower(): call_id if takes_any and not own else str(hashed)}

    def _pairs(self, name: str, parameter: Parameter, value: object) -> list[Pair]:
        pairs = parameter.style.pairs(parameter.name, value)
        for key, _ in pairs:
            if key != parameter.name and slot(parameter.where, key) in self._slots:
                raise InvalidArgumentsError(f"{name}: the field {key} belongs to another parameter")
        return pairs

    def _url(self, variables: dict[str, str], query: list[Pair]) -> httpx2.URL:
        def filled(template: str) -> str:
            parts = enumerate(VARIABLE.split(template))
            return "".join(variables[e] if n % 2 else quote(e, _AS_WRITTEN) for n, e in parts)

        segments = []
        for template in self.path.removeprefix("/").split("/"):
            segments.append(filled(template))
            names = VARIABLE.findall(template)
            if names and (_CLIMBS.search(segments[-1]) or not all(map(variables.get, names))):
                raise InvalidArgumentsError(f'{names[0]}: it cannot be empty, "." or have ".."')
        base, _, given = self._base.raw_path.decode().partition("?")
        queries = "&".join(filter(None, (given, filled(self._query), query_of(query))))
        target = "/".join((base.rstrip("/"), *segments)) + f"?{queries}" * bool(queries)
        if len(target) > _MAX_URL:
            raise InvalidArgumentsError(f"they make a URL of over {_MAX_URL:,} characters")
        return self._base.copy_with(raw_path=target.encode(), fragment=None)


def _header(name: str, parameter: Parameter, value: object) -> str:
    line = parameter.style.joined(parameter.name, value, str)
    if _CONTROL.search(line):
        raise InvalidArgumentsError(f"{name}: a header cannot have a line break or control code")
    return line.strip(" \t")


def cookie_header(cookies: list[Pair]) -> str:
    """The values are escaped already."""
    return "; ".join(f"{escaped(name)}={value}" for name, value in cookies)
